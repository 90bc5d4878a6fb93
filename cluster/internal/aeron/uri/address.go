package uri

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/tapedeck/tapedeck/archive/fault"
)

const insteadOfMulticast = "use aeron:udp?control=HOST:PORT|control-mode=dynamic, which also reaches many receivers"

// Address is a host's name or number, and a port. Port 0 stands for any free one.
type Address struct {
	Host string
	Port uint16
}

func parseAddress(text string) (Address, error) {
	host, portText, splitErr := net.SplitHostPort(text)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if splitErr != nil || portErr != nil || host == "" {
		return Address{}, errors.New("write an address as HOST:PORT or [IPv6]:PORT")
	}
	return Address{Host: host, Port: uint16(port)}, nil
}

// IsZero reports whether the channel left the address out.
func (a Address) IsZero() bool { return a == Address{} }

func (a Address) String() string { return net.JoinHostPort(a.Host, strconv.Itoa(int(a.Port))) }

func (a Address) isMulticast() bool {
	ip, err := netip.ParseAddr(a.Host)
	return err == nil && ip.IsMulticast()
}

// Resolve looks the host up. Of several addresses it prefers IPv4, as a stock media driver does.
func (a Address) Resolve(ctx context.Context) (netip.AddrPort, error) {
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", a.Host)
	if err != nil || len(found) == 0 {
		return netip.AddrPort{}, fault.New(fault.Invalid,
			"the archive finds no address for the host %q; check the name, or give its IP address", a.Host)
	}
	preferred := slices.IndexFunc(found, func(ip netip.Addr) bool { return ip.Unmap().Is4() })
	ip := found[max(preferred, 0)].Unmap()
	if ip.IsMulticast() {
		return netip.AddrPort{}, fault.New(fault.Invalid,
			"%q is a multicast address, which this archive does not speak; "+insteadOfMulticast, a.Host)
	}
	return netip.AddrPortFrom(ip, a.Port), nil
}
