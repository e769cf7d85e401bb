package tier

// An Occupancy describes a part of a server's memory in which items push each other out.
type Occupancy struct {
	Items uint64
	// Evicted counts from the server's start.
	Evicted uint64
}
