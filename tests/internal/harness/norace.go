//go:build !race

package harness

// Race reports whether the tests, and so clusterctl, are built with the race detector.
const Race = false
