//go:build !linux

package access

import (
	"errors"
	"net"
	"net/netip"
)

// CheckOwnUser refuses every connection, since only Linux tells whose a TCP socket is.
func CheckOwnUser(net.Conn) error {
	return errors.New("this system does not tell which user is calling")
}

// CheckOwnSender refuses every sender, for the same reason.
func CheckOwnSender(netip.AddrPort) error { return CheckOwnUser(nil) }
