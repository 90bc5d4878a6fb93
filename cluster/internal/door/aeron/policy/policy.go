// Package policy decides whom the Aeron door hears, where it may send, and what it may bind.
//
// Aeron's requests name addresses, and nothing in a datagram is signed. Without these rules a client
// could aim a member's replays at any host that the member can reach.
package policy

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// ErrNotOurs means that an address to bind belongs to another host, which may be another member.
var ErrNotOurs = fault.New(fault.Invalid, "it is not this member's Aeron address")

// Policy is a member's rules. It never changes, and so is safe for concurrent use.
type Policy struct {
	control       netip.AddrPort
	allow, sendTo networks
	ports         portRange
	// broadcasts has the broadcast address of each network that this host is on.
	broadcasts []netip.Addr
}

// Address is the only address that the door binds.
func (p *Policy) Address() netip.Addr { return p.control.Addr() }

// Control is where requests arrive.
func (p *Policy) Control() netip.AddrPort { return p.control }

// Events is where subscribers to recording events make themselves known.
func (p *Policy) Events() netip.AddrPort { return netip.AddrPortFrom(p.Address(), p.control.Port()+1) }

// Allows reports whether datagrams from an address may be looked at. The member's own always may, since
// a recording can be replicated from the cluster that it is in.
func (p *Policy) Allows(source netip.Addr) bool {
	source = plain(source)
	return source == p.Address() || p.allow.contain(source)
}

// Destination resolves an address that a request asks the door to send to, and refuses it unless it is
// the requester's own or is in aeron_send_to. Send to the result, since a name may later mean another.
func (p *Policy) Destination(ctx context.Context, hostPort string, requester netip.Addr) (netip.AddrPort, error) {
	to, err := p.Archive(ctx, hostPort, requester)
	if err == nil && p.isDoor(to) {
		return netip.AddrPort{}, invalid("%v is one of this member's own ports; name a port of your own", to)
	}
	return to, err
}

// Archive is Destination for the source of a replication, which may be this member itself.
func (p *Policy) Archive(ctx context.Context, hostPort string, requester netip.Addr) (netip.AddrPort, error) {
	found, port, err := resolve(ctx, hostPort, p.Address())
	if err != nil {
		return netip.AddrPort{}, err
	}
	if port == 0 {
		return netip.AddrPort{}, invalid("%.100q has no port to send to; give the one that was bound", hostPort)
	}
	for _, address := range found {
		if err = p.checkDestination(address, plain(requester)); err == nil {
			return netip.AddrPortFrom(address, port), nil
		}
	}
	return netip.AddrPort{}, err
}

// MaySend reports whether an address that asks for a stream may have the one that a requester has opened.
func (p *Policy) MaySend(to, requester netip.Addr) bool {
	return p.checkDestination(plain(to), plain(requester)) == nil
}

func (p *Policy) checkDestination(to, requester netip.Addr) error {
	// Every loopback address is the same host.
	isRequester := to == requester || to.IsLoopback() && requester.IsLoopback()
	switch {
	case to.IsMulticast():
		return errMulticast(to)
	case !isUnicast(to) || slices.Contains(p.broadcasts, to):
		return invalid("nothing is sent to %v, a wildcard, link-local or broadcast address; name one host", to)
	case !isRequester && !p.sendTo.contain(to):
		return invalid("%v is not where the request came from, %v; name that address, "+
			"or add this one to aeron_send_to on every member", to, requester)
	case !p.Allows(to):
		return invalid("answers from %v would be dropped; add it to aeron_allow on every member", to)
	}
	return nil
}

// Binding resolves an address that a request asks the door to bind. A wildcard means the member's
// address. Port 0 stays 0, for Open to choose one.
func (p *Policy) Binding(ctx context.Context, hostPort string) (netip.AddrPort, error) {
	found, port, err := resolve(ctx, hostPort, p.Address())
	if err != nil {
		return netip.AddrPort{}, err
	}
	at := netip.AddrPortFrom(p.Address(), port)
	switch {
	case found[0].IsMulticast():
		err = errMulticast(found[0])
	case !found[0].IsUnspecified() && !slices.Contains(found, p.Address()):
		err = fmt.Errorf("cannot bind %.100q: %w; use %v, or dynamic MDC", hostPort, ErrNotOurs, p.Address())
	case p.isDoor(at):
		err = invalid("port %d is for this member's control requests or events; choose another", port)
	case port != 0 && !p.ports.contains(port):
		err = invalid("port %d is outside aeron_ports, %v; choose one of those", port, p.ports)
	default:
		return at, nil
	}
	return netip.AddrPort{}, err
}

// Open has open bind a port of the member's address, which Binding has allowed. For port 0 it finds a
// free one within aeron_ports.
func Open[Socket any](p *Policy, port uint16, open func(netip.AddrPort) (Socket, error)) (Socket, error) {
	if port != 0 || p.ports == unprivileged { // the system's own choice is then always within the range
		return open(netip.AddrPortFrom(p.Address(), port))
	}
	// A random beginning makes it unlikely that two members, or two runs of one, use the same port.
	size := p.ports.size()
	first := rand.IntN(size)
	for i := range size {
		at := netip.AddrPortFrom(p.Address(), p.ports.first+uint16((first+i)%size))
		if p.isDoor(at) {
			continue
		}
		if socket, err := open(at); !errors.Is(err, syscall.EADDRINUSE) {
			return socket, err
		}
	}
	var none Socket
	return none, fault.New(fault.Limit, "every port of aeron_ports, %v, is in use; widen the range", p.ports)
}

func (p *Policy) isDoor(at netip.AddrPort) bool { return at == p.Control() || at == p.Events() }

// resolve returns at least one address. They are all of the same family as like, unless that is not set.
func resolve(ctx context.Context, hostPort string, like netip.Addr) ([]netip.Addr, uint16, error) {
	host, digits, _ := net.SplitHostPort(hostPort)
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || host == "" {
		return nil, 0, invalid("%.100q is not an address; write it as HOST:PORT", hostPort)
	}
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, 0, invalid("this member cannot resolve %.100q; check the name, or give an IP address", host)
	}
	var usable []netip.Addr
	for _, address := range found {
		address = plain(address)
		if !like.IsValid() || address.Is4() == like.Is4() {
			usable = append(usable, address)
		}
	}
	if len(usable) == 0 {
		return nil, 0, invalid("%.100q and this member's Aeron address, %v, are of different IP versions; "+
			"use the member's", host, like)
	}
	return usable, uint16(port), nil
}

// plain gives the one form of an address that the rules compare.
func plain(address netip.Addr) netip.Addr { return address.Unmap().WithZone("") }

func isUnicast(address netip.Addr) bool { return address.IsLoopback() || address.IsGlobalUnicast() }

func errMulticast(group netip.Addr) error {
	return invalid("%v is a multicast group, which is not supported; "+
		"use dynamic MDC (control=HOST:PORT|control-mode=dynamic)", group)
}

func invalid(format string, args ...any) error { return fault.New(fault.Invalid, format, args...) }
