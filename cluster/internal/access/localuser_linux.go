package access

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// CheckOwnUser refuses a TCP connection on this host unless this process's user, or root, made it.
func CheckOwnUser(conn net.Conn) error {
	local, isTCP := conn.LocalAddr().(*net.TCPAddr)
	remote, _ := conn.RemoteAddr().(*net.TCPAddr)
	if !isTCP || remote == nil {
		return errors.New("the connection is not TCP")
	}
	return judgeUser(ownerOf(remote.AddrPort(), local.AddrPort()))
}

func judgeUser(user uint32, err error) error {
	if err != nil {
		return fmt.Errorf("cannot tell which user is calling: %w", err)
	}
	if user != 0 && user != uint32(os.Geteuid()) {
		return fmt.Errorf("the caller is user %d", user)
	}
	return nil
}

// socketID, socketQuery and socketAnswer are the structures of sock_diag(7).
type socketID struct {
	SourcePort, DestinationPort [2]byte // big-endian
	Source, Destination         [16]byte
	Interface                   uint32
	Cookie                      [2]uint32
}

type socketQuery struct {
	Header                      unix.NlMsghdr
	Family, Protocol, Extras, _ uint8
	States                      uint32
	ID                          socketID
}

type socketAnswer struct {
	Header                        unix.NlMsghdr
	Family, State, Timer, Retries uint8
	ID                            socketID
	Expires, Unread, Unsent       uint32
	User, Inode                   uint32
}

// ownerOf asks the kernel whose socket it is that is connected from one address to another.
func ownerOf(from, to netip.AddrPort) (user uint32, err error) {
	query := socketQuery{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: math.MaxUint32}
	query.Header = unix.NlMsghdr{
		Len:   uint32(binary.Size(query)),
		Type:  unix.SOCK_DIAG_BY_FAMILY,
		Flags: unix.NLM_F_REQUEST,
	}
	if from.Addr().Unmap().Is4() {
		query.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(query.ID.SourcePort[:], from.Port())
	binary.BigEndian.PutUint16(query.ID.DestinationPort[:], to.Port())
	copy(query.ID.Source[:], from.Addr().Unmap().AsSlice())
	copy(query.ID.Destination[:], to.Addr().Unmap().AsSlice())
	query.ID.Cookie = [2]uint32{math.MaxUint32, math.MaxUint32} // which means any

	answer, err := askKernel(query)
	if err != nil {
		return 0, err
	}
	// A socket that was closed has no inode and shows as root's. Without a match, the kernel answers
	// with whatever listens on that port.
	if answer.Inode == 0 || answer.ID.DestinationPort != query.ID.DestinationPort {
		return 0, ErrCallerGone
	}
	return answer.User, nil
}

func askKernel(query socketQuery) (answer socketAnswer, err error) {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return answer, fmt.Errorf("open a netlink socket: %w", err)
	}
	defer unix.Close(socket)
	request, _ := binary.Append(nil, binary.NativeEndian, query) // its size is fixed
	if _, err := unix.Write(socket, request); err != nil {
		return answer, err
	}
	reply := make([]byte, 1024)
	if _, err := unix.Read(socket, reply); err != nil {
		return answer, err
	}
	_, _ = binary.Decode(reply, binary.NativeEndian, &answer) // the buffer is large enough
	if answer.Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return answer, errors.New("the kernel does not know its socket")
	}
	return answer, nil
}
