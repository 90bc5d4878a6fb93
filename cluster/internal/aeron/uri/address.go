package uri

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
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
