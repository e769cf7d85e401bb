package tier

// SmallValue is the size up to which a value needs no [Room]. Every marker is smaller.
const SmallValue = 1 << 10

// A Room is asked whether a reader has the memory for a value of some size, before that is allocated. A value
// that it refuses is withheld: the read finds the item, and gives only its size. It must not block. nil refuses nothing.
type Room func(size int) bool

// Takes reports whether a value of that size may be given to the reader.
func (r Room) Takes(size int) bool { return r == nil || size <= SmallValue || r(size) }

// NoRoom is the [Room] of a reader that needs to know only whether there is an item, and whether that is a marker.
func NoRoom(int) bool { return false }
