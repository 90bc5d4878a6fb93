package httpapi

import "github.com/tapedeck/tapedeck/cluster/internal/peer"

// Patterns lists every route, for the tests that call a running member.
func Patterns() (patterns []string) {
	door := &Door{Calls: peer.NewCalls(&peer.Self{})}
	for _, route := range door.routes() {
		patterns = append(patterns, route.pattern())
	}
	return patterns
}
