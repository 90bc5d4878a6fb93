package policy

import (
	"errors"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// Nothing here opens a socket: the rules only judge addresses.

var (
	onLoopback = Settings{Listen: "127.0.0.1:8010"}
	onNetwork  = Settings{
		Listen: "192.0.2.1:8010", Allow: []string{"192.0.2.0/24", " 203.0.113.9"}, Ports: "9000-9003",
		SendTo: []string{"192.0.2.128/25", "198.51.100.0/24", "169.254.0.0/16", "224.0.0.0/3"},
	}
)

func mustMake(t *testing.T, settings Settings) *Policy {
	t.Helper()
	p, err := New(t.Context(), settings)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// outcome is the address, or the text of a refusal.
func outcome(t *testing.T, address netip.AddrPort, err error) string {
	t.Helper()
	if err == nil {
		return address.String()
	}
	if !errors.Is(err, fault.Invalid) || address.IsValid() {
		t.Errorf("%v, with %v, is not a plain refusal", err, address)
	}
	return err.Error()
}

func TestBadSettingsNameTheWayOut(t *testing.T) {
	for want, settings := range map[string]Settings{
		"HOST:PORT":          {Listen: ":8010"},
		"the one address":    {Listen: "0.0.0.0:8010"},
		"has port 0":         {Listen: "127.0.0.1:0"},
		"has port 65535":     {Listen: "127.0.0.1:65535"},
		"needs aeron_allow":  {Listen: "192.0.2.1:8010"},
		"aeron_allow has":    {Listen: "127.0.0.1:8010", Allow: []string{"office"}},
		"the IP version":     {Listen: "[::1]:8010", Allow: []string{"127.0.0.0/8"}},
		"aeron_send_to has":  {Listen: "127.0.0.1:8010", SendTo: []string{"10.0.0.0/33"}},
		`ports is "9000"`:    {Listen: "127.0.0.1:8010", Ports: "9000"},
		`ports is "9000-80"`: {Listen: "127.0.0.1:8010", Ports: "9000-80"},
	} {
		if _, err := New(t.Context(), settings); !errors.Is(err, fault.Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gives %v, without %q", settings, err, want)
		}
	}
}

func TestOnlyAllowedSourcesAreHeard(t *testing.T) {
	local, remote := mustMake(t, onLoopback), mustMake(t, onNetwork)
	for source, want := range map[string][2]bool{
		"127.0.0.9":        {true, false},
		"192.0.2.77":       {false, true},
		"::ffff:192.0.2.7": {false, true},
		"203.0.113.9":      {false, true},
		"203.0.113.10":     {false, false},
	} {
		address := netip.MustParseAddr(source)
		if got := [2]bool{local.Allows(address), remote.Allows(address)}; got != want {
			t.Errorf("%s: %v", source, got)
		}
	}
}

func TestADestinationIsTheRequesterOrIsListed(t *testing.T) {
	for _, c := range []struct {
		settings            Settings
		requester, to, want string
	}{
		{onLoopback, "127.0.0.1", "localhost:9000", "127.0.0.1:9000"},
		{onLoopback, "127.0.0.1", "127.0.0.2:9000", "127.0.0.2:9000"},
		{onLoopback, "127.0.0.1", "192.0.2.7:9000", "aeron_send_to"},
		{onLoopback, "127.0.0.1", "127.0.0.1:8010", "own ports"},
		{onLoopback, "127.0.0.1", "127.0.0.1:8011", "own ports"},
		{onLoopback, "127.0.0.1", "127.255.255.255:9000", "broadcast"},
		{onLoopback, "127.0.0.1", "127.0.0.1:0", "no port"},
		{onLoopback, "127.0.0.1", "127.0.0.1", "HOST:PORT"},
		{onLoopback, "127.0.0.1", "[::1]:9000", "IP versions"},
		{onNetwork, "192.0.2.7", "192.0.2.7:9000", "192.0.2.7:9000"},
		{onNetwork, "192.0.2.7", "[::ffff:192.0.2.200]:9000", "192.0.2.200:9000"},
		{onNetwork, "192.0.2.7", "192.0.2.8:9000", "aeron_send_to"},
		{onNetwork, "192.0.2.7", "127.0.0.1:9000", "aeron_send_to"},
		{onNetwork, "192.0.2.7", "198.51.100.1:9000", "aeron_allow"},
		{onNetwork, "192.0.2.7", "169.254.1.1:9000", "link-local"},
		{onNetwork, "192.0.2.7", "255.255.255.255:9000", "broadcast"},
		{onNetwork, "192.0.2.7", "0.0.0.0:9000", "wildcard"},
		{onNetwork, "192.0.2.7", "224.0.1.1:9000", "dynamic MDC"},
	} {
		to, err := mustMake(t, c.settings).Destination(t.Context(), c.to, netip.MustParseAddr(c.requester))
		if got := outcome(t, to, err); !strings.Contains(got, c.want) || err != nil && c.want[0] == '1' {
			t.Errorf("%s for %s gives %q, without %q", c.to, c.requester, got, c.want)
		}
	}
	p := mustMake(t, onLoopback)
	if source, err := p.Archive(t.Context(), "127.0.0.1:8010", p.Address()); source != p.Control() {
		t.Errorf("a member cannot replicate from itself: %v", err)
	}
}

func TestOnlyTheMembersAddressIsBound(t *testing.T) {
	p := mustMake(t, onNetwork)
	for at, want := range map[string]string{
		"192.0.2.1:9003": "192.0.2.1:9003",
		"0.0.0.0:9000":   "192.0.2.1:9000",
		"192.0.2.1:0":    "192.0.2.1:0",
		"192.0.2.1:9004": "outside aeron_ports",
		"192.0.2.1:8011": "control requests or events",
		"224.0.1.1:9000": "multicast",
		"192.0.2.2:9000": ErrNotOurs.Message,
	} {
		bound, err := p.Binding(t.Context(), at)
		if got := outcome(t, bound, err); !strings.Contains(got, want) {
			t.Errorf("%s gives %q, without %q", at, got, want)
		}
		if errors.Is(err, ErrNotOurs) != (want == ErrNotOurs.Message) {
			t.Errorf("%s gives %v", at, err)
		}
	}
}

func TestAnyPortMeansAFreeOneInTheRange(t *testing.T) {
	p := mustMake(t, Settings{Listen: "127.0.0.1:8010", Ports: "8009-8012"})
	taken := map[uint16]bool{}
	bind := func(at netip.AddrPort) (uint16, error) {
		if taken[at.Port()] {
			return 0, syscall.EADDRINUSE
		}
		taken[at.Port()] = true
		return at.Port(), nil
	}
	for range 2 {
		if port, err := Open(p, 0, bind); port != 8009 && port != 8012 {
			t.Fatalf("got port %d, %v", port, err)
		}
	}
	if _, err := Open(p, 0, bind); !errors.Is(err, fault.Limit) {
		t.Errorf("a full range gives %v", err)
	}
}
