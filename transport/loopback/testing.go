package loopback

import "net/netip"

// Test is the part of testing.TB that ReserveFor needs.
type Test interface {
	Helper()
	Fatal(args ...any)
	Cleanup(func())
}

// ReserveFor reserves an address until a test ends.
func ReserveFor(t Test) netip.AddrPort {
	t.Helper()
	address, release, err := Reserve()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(release)
	return address
}
