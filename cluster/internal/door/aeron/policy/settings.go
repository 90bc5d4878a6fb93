package policy

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// DefaultPorts is what aeron_ports is unless it is set.
const DefaultPorts = "1024-65535"

var (
	unprivileged = portRange{first: 1024, last: math.MaxUint16}
	loopback     = networks{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}
)

// Settings are the member's settings aeron_listen, aeron_allow, aeron_send_to and aeron_ports.
type Settings struct {
	// Listen is HOST:PORT. It must be one address of this host, and the next port is used too.
	Listen string
	// Allow and SendTo are networks, such as 10.0.0.0/24, or single addresses.
	Allow, SendTo []string
	// Ports is FIRST-LAST.
	Ports string
}

// New checks the settings, and resolves the name in Listen.
func New(ctx context.Context, settings Settings) (*Policy, error) {
	control, listenErr := parseListen(ctx, settings.Listen)
	allow, allowErr := parseNetworks("aeron_allow", settings.Allow)
	sendTo, sendToErr := parseNetworks("aeron_send_to", settings.SendTo)
	ports, portsErr := parsePorts(cmp.Or(settings.Ports, DefaultPorts))
	if err := cmp.Or(listenErr, allowErr, sendToErr, portsErr); err != nil {
		return nil, err
	}
	if len(allow) == 0 {
		if !control.Addr().IsLoopback() {
			return nil, invalid("beyond loopback, aeron_listen needs aeron_allow: the networks of your Aeron " +
				"applications, such as 10.0.0.0/24")
		}
		allow = loopback
	}
	isHeard := func(network netip.Prefix) bool { return network.Addr().Is4() == control.Addr().Is4() }
	if !slices.ContainsFunc(allow, isHeard) {
		return nil, invalid("no network in aeron_allow has the IP version of aeron_listen, %v, so no client would "+
			"be heard; give both in one version", control.Addr())
	}
	return &Policy{control: control, allow: allow, sendTo: sendTo, ports: ports, broadcasts: localBroadcasts()}, nil
}

func parseListen(ctx context.Context, listen string) (netip.AddrPort, error) {
	found, port, err := resolve(ctx, listen, netip.Addr{})
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("aeron_listen: %w", err)
	}
	// A stock driver takes a name's IPv4 address if it has one.
	address := found[max(0, slices.IndexFunc(found, netip.Addr.Is4))]
	switch {
	case !isUnicast(address):
		return netip.AddrPort{}, invalid("aeron_listen is %q; name the one address that clients dial, since "+
			"they discard answers that come from another", listen)
	case port == 0 || port == math.MaxUint16:
		return netip.AddrPort{}, invalid("aeron_listen has port %d; use 1 to 65534, as events take the next", port)
	}
	return netip.AddrPortFrom(address, port), nil
}

type networks []netip.Prefix

func (n networks) contain(address netip.Addr) bool {
	return slices.ContainsFunc(n, func(network netip.Prefix) bool { return network.Contains(address) })
}

func parseNetworks(setting string, written []string) (networks, error) {
	var parsed networks
	for _, item := range written {
		item = strings.TrimSpace(item)
		network, err := netip.ParsePrefix(item)
		if single, notSingle := netip.ParseAddr(item); notSingle == nil {
			network, err = plain(single).Prefix(plain(single).BitLen())
		}
		// Addresses are compared in their plain form, so an IPv4 network in IPv6's spelling would hold none.
		if err != nil || network.Addr().Is4In6() {
			return nil, invalid("%s has %q; write a network such as 10.0.0.0/24, or an IP address", setting, item)
		}
		parsed = append(parsed, network)
	}
	return parsed, nil
}

// portRange includes both of its ends.
type portRange struct{ first, last uint16 }

func (r portRange) contains(port uint16) bool { return r.first <= port && port <= r.last }

func (r portRange) size() int { return int(r.last-r.first) + 1 }

func (r portRange) String() string { return fmt.Sprintf("%d-%d", r.first, r.last) }

func parsePorts(written string) (portRange, error) {
	from, to, _ := strings.Cut(written, "-")
	first, firstErr := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	last, lastErr := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	if firstErr != nil || lastErr != nil || first == 0 || last < first {
		return portRange{}, invalid("aeron_ports is %q; write it as FIRST-LAST, such as 20000-20999", written)
	}
	return portRange{first: uint16(first), last: uint16(last)}, nil
}

// localBroadcasts matters because Go's sockets may broadcast, and aeron_send_to may cover a whole network.
func localBroadcasts() (all []netip.Addr) {
	own, _ := net.InterfaceAddrs() // a system that hides them leaves only the other rules
	for _, address := range own {
		network, err := netip.ParsePrefix(address.String())
		if err != nil || !network.Addr().Is4() || network.Bits() > 30 {
			continue
		}
		last := network.Addr().As4()
		for i, mask := range net.CIDRMask(network.Bits(), 32) {
			last[i] |= ^mask
		}
		all = append(all, netip.AddrFrom4(last))
	}
	return all
}
