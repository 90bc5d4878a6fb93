// Package chaos is the fault campaign: seeded rounds of overlapping faults on real clusters, each
// judged by package check. It consists of tests alone. docs/internals/testing.md says how to run it.
package chaos
