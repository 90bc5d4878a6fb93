package access

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
)

// CheckOwnSender refuses datagrams from an address on this host unless this process's user, or root, has
// bound it. It reads the kernel's tables as text, since many kernels answer sock_diag only for TCP.
func CheckOwnSender(source netip.AddrPort) error {
	// A reading may skip a line if other sockets close meanwhile.
	const readings = 3
	for range readings {
		users, err := usersBoundTo(source)
		if err != nil {
			return judgeUser(0, err)
		}
		for _, user := range users {
			if err := judgeUser(user, nil); err != nil {
				return err
			}
		}
		if len(users) > 0 {
			return nil
		}
	}
	return judgeUser(0, ErrCallerGone)
}

// usersBoundTo returns the owner of each UDP socket that could send from an address.
func usersBoundTo(source netip.AddrPort) (users []uint32, err error) {
	const addressColumn, userColumn = 1, 7
	for _, path := range []string{"/proc/net/udp", "/proc/net/udp6"} {
		table, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // a kernel may lack IPv6
			return nil, err
		}
		for line := range strings.Lines(string(table)) {
			columns := strings.Fields(line)
			if len(columns) <= userColumn {
				continue
			}
			bound := parseKernelAddress(columns[addressColumn])
			covers := bound.Addr().IsUnspecified() || bound.Addr() == source.Addr().Unmap()
			user, err := strconv.ParseUint(columns[userColumn], 10, 32)
			if err == nil && covers && bound.Port() == source.Port() {
				users = append(users, uint32(user))
			}
		}
	}
	return users, nil
}

// parseKernelAddress reads ADDRESS:PORT in hexadecimal, where each four bytes of the address are a number
// in the machine's own byte order. It gives the zero value for anything else.
func parseKernelAddress(written string) netip.AddrPort {
	const wordDigits = 8
	host, portDigits, _ := strings.Cut(written, ":")
	var bytes []byte
	for digits := range slices.Chunk([]byte(host), wordDigits) {
		word, err := strconv.ParseUint(string(digits), 16, 32)
		if err != nil {
			return netip.AddrPort{}
		}
		bytes = binary.NativeEndian.AppendUint32(bytes, uint32(word))
	}
	address, _ := netip.AddrFromSlice(bytes)
	port, _ := strconv.ParseUint(portDigits, 16, 16)
	return netip.AddrPortFrom(address.Unmap(), uint16(port))
}
