# Usage: traffic.rb HOST PORT. Runs a round of calls for each line of input, with Dalli's defaults.
require 'dalli'

mc = Dalli::Client.new("#{ARGV[0]}:#{ARGV[1]}")
$stdout.sync = true

def check(what, got, want)
  abort "#{what}: got #{got.inspect}, want #{want.inspect}" unless got == want
end

# A conditional write that is in flight at a kill may fail, but the next must work.
def at_most_twice
  yield || yield
rescue Dalli::DalliError
  yield
end

$stdin.each_line.with_index do |_, round|
  20.times do |i|
    row, gone = "row:é:#{i}", "gone:#{i}"
    check 'get', mc.get(row), { round: round - 1 } if round > 0
    check 'the id of a set', mc.set(row, { round: round }, 600) > 1, true
    mc.multi { mc.set(gone, 'x') }
    check 'delete', mc.delete(gone), true
    check 'get_multi', mc.get_multi(row, gone), { row.b => { round: round } }
  end
  check 'set_cas', at_most_twice { id = mc.set('swapped', 'before'); mc.set_cas('swapped', 'after', id) && !mc.set_cas('swapped', 'again', id) }, true
  check 'cas', at_most_twice { mc.cas('swapped') { |old| old + '!' } && true }, true
  check 'a new counter', at_most_twice { mc.delete('count'); [mc.incr('count', 5, 600, 10), mc.incr('count', 5)] == [10, 15] }, true
  check 'touch', at_most_twice { mc.touch('count', 600) }, true
  check 'fetch', at_most_twice { mc.fetch("fetched:#{round}") { round } }, round
  puts 'ok'
end
