//go:build race

package sim

// The race detector makes a seed about ten times slower.
const defaultSeeds = 100
