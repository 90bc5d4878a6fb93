package policy

import "testing"

// aeron_listen is left out, since a name in it would be looked up.
func FuzzNetworksAndPorts(f *testing.F) {
	for _, seed := range []string{"10.0.0.0/24", " ::1", "::ffff:10.0.0.1", "::ffff:10.0.0.0/120", "fe80::1%eth0", "1 - 65535"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, written string) {
		// Addresses are compared in their plain form.
		if parsed, err := parseNetworks("aeron_allow", []string{written}); err == nil {
			if !parsed.contain(plain(parsed[0].Addr())) {
				t.Errorf("%q is taken as %v, which lacks its own address", written, parsed)
			}
		}
		if ports, err := parsePorts(written); err == nil {
			if again, err := parsePorts(ports.String()); err != nil || again != ports || ports.contains(0) {
				t.Errorf("%q is taken as %v, and then as %v, %v", written, ports, again, err)
			}
		}
	})
}
