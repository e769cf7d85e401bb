package simnet

import (
	"bytes"
	"slices"
	"time"
)

// Even a healthy link takes between these two times to carry a packet.
const (
	minDelay = 50 * time.Microsecond
	maxDelay = 250 * time.Microsecond
)

type direction int

const (
	toServer direction = iota
	toClient
)

// A Link is the path between one machine and one host.
type Link struct {
	host *Host

	delay          time.Duration
	bytesPerSecond int
	busyUntil      [2]time.Duration // by direction
	dropping       [2]bool
	traps          []Trap
}

// A Trap acts on the next request that contains Text.
type Trap struct {
	Text string
	// Before, if not nil, runs on the goroutine that sends the request, and so holds it up.
	Before func()
	// Late delays the request, and LateReply its reply. Other connections go on as usual.
	Late, LateReply time.Duration
	// Reset breaks the connection for the client at once. The request still arrives.
	Reset bool
}

// Trap sets a trap. Each is sprung once, and a request springs only the first that fits.
func (l *Link) Trap(t Trap) { l.host.net.locked(func() { l.traps = append(l.traps, t) }) }

// Disarm removes the traps that have not been sprung, and returns them.
func (l *Link) Disarm() (unsprung []Trap) {
	l.host.net.locked(func() { unsprung, l.traps = l.traps, nil })
	return unsprung
}

// SetDelay holds back traffic by d in each direction.
func (l *Link) SetDelay(d time.Duration) { l.host.net.locked(func() { l.delay = d }) }

// SetBandwidth makes the link's connections share that many bytes in each direction. Zero is no limit.
func (l *Link) SetBandwidth(bytesPerSecond int) {
	l.host.net.locked(func() { l.bytesPerSecond = bytesPerSecond })
}

// Cut silently drops all traffic until Heal.
func (l *Link) Cut() { l.host.net.locked(func() { l.dropping = [2]bool{true, true} }) }

// DropReplies lets requests through and silently drops replies, until Heal.
func (l *Link) DropReplies() { l.host.net.locked(func() { l.dropping[toClient] = true }) }

// Heal ends Cut and DropReplies. It resets the connections that lost anything,
// since TCP never delivers a stream with a hole in it.
func (l *Link) Heal() {
	l.host.net.locked(func() {
		l.dropping = [2]bool{}
		for _, c := range l.host.conns {
			if c.link == l && (c.lost[toServer] || c.lost[toClient]) {
				c.reset()
			}
		}
	})
}

// Reset breaks every open connection, as a firewall that has lost its state does.
func (l *Link) Reset() {
	l.host.net.locked(func() {
		for _, c := range l.host.conns {
			if c.link == l {
				c.reset()
			}
		}
	})
}

func (l *Link) spring(request []byte) (sprung Trap) {
	l.host.net.locked(func() {
		if i := slices.IndexFunc(l.traps, func(t Trap) bool { return bytes.Contains(request, []byte(t.Text)) }); i >= 0 {
			sprung = l.traps[i]
			l.traps = slices.Delete(l.traps, i, i+1)
		}
	})
	return sprung
}

// segmentSize is how much of one connection's traffic crosses a narrow link before another's turn.
const segmentSize = 8 << 10

// A segment is a part of a packet that has yet to leave.
type segment struct {
	bytes  []byte
	late   time.Duration
	arrive func([]byte)
}

// send calls arrive with each part of a packet that has crossed, after the earlier ones of its connection.
func (l *Link) send(c *conn, dir direction, packet []byte, late time.Duration, arrive func([]byte)) {
	if c.lost[dir] = c.lost[dir] || l.dropping[dir]; c.lost[dir] {
		return
	}
	if c.unsent[dir] = append(c.unsent[dir], segment{packet, late, arrive}); len(c.unsent[dir]) == 1 {
		l.sendNext(c, dir)
	}
}

func (l *Link) sendNext(c *conn, dir direction) {
	n, next := l.host.net, c.unsent[dir][0]
	leave := func() {
		jitter := minDelay + time.Duration(n.random.Int64N(int64(maxDelay-minDelay)))
		c.lastDue[dir] = max(c.lastDue[dir], n.Now()+l.delay+jitter+next.late)
		n.schedule(c.lastDue[dir], func() { next.arrive(next.bytes) })
		if rest := &c.unsent[dir][0].bytes; len(*rest) > len(next.bytes) {
			*rest = (*rest)[len(next.bytes):]
		} else {
			c.unsent[dir] = slices.Delete(c.unsent[dir], 0, 1)
		}
		if len(c.unsent[dir]) > 0 {
			l.sendNext(c, dir)
		}
	}
	if l.bytesPerSecond == 0 {
		leave()
		return
	}
	next.bytes = next.bytes[:min(len(next.bytes), segmentSize)]
	l.busyUntil[dir] = max(n.Now(), l.busyUntil[dir]) + time.Duration(len(next.bytes))*time.Second/time.Duration(l.bytesPerSecond)
	n.schedule(l.busyUntil[dir], leave)
}
