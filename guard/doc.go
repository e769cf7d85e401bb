// Package guard shields an origin, usually a database, from the loads that a
// cache sends it. A [Gate] limits how fast and how many at once, and stops them
// while the origin is failing. A [Filter] turns away keys that do not exist.
package guard
