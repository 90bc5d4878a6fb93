//go:build !linux

package access

import (
	"errors"
	"net"
)

// CheckOwnUser refuses every connection, since only Linux tells whose a TCP socket is.
func CheckOwnUser(net.Conn) error {
	return errors.New("this system does not tell which user is calling")
}
