<?php
// Usage: traffic.php HOST PORT. Runs a round of calls for each line of input.
$mc = new Memcached();
$mc->addServer($argv[1], (int) $argv[2]);

function check(bool $ok, string $what): void
{
    global $mc;
    if (!$ok) {
        exit("$what: {$mc->getResultMessage()}\n");
    }
}

for ($round = 0; fgets(STDIN) !== false; $round++) {
    for ($i = 0; $i < 20; $i++) {
        check($round === 0 || $mc->get("row:$i") === ['round' => $round - 1], 'get');
        check($mc->set("row:$i", ['round' => $round], 600), 'set');
        check($mc->set("gone:$i", 'x') && $mc->delete("gone:$i"), 'delete');
        check($mc->getMulti(["row:$i", "gone:$i"]) === ["row:$i" => ['round' => $round]], 'getMulti');
    }
    // A cas that is in flight at a kill may fail, but the next must work.
    $swap = function () use ($mc): bool {
        $mc->set('swapped', 'before');
        return $mc->cas($mc->get('swapped', null, Memcached::GET_EXTENDED)['cas'], 'swapped', 'after');
    };
    check($swap() || $swap(), 'cas');
    echo "ok\n";
}
