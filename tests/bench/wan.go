package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/tests/internal/process"
)

// A wide-area path carries packets between two network namespaces. Unlike a proxy it leaves TCP to its own windows,
// which are what limits a long path. It needs root and iproute2.
const (
	wanDelay          = 50 * time.Millisecond // in each direction
	wanBytesPerSecond = 125e6
	wanMTU            = 9000
	// wanQueue is how long a packet may wait for the link before it is dropped.
	wanQueue = 100 * time.Millisecond
)

// A namespace is one site's network, in which all members have one address.
type namespace struct {
	name, host string
	tunnel     *os.File
}

// connectSites makes the two namespaces and the path between them. They last as long as the group.
func connectSites(ctx context.Context, g *group) (near, far *namespace, err error) {
	var sites []*namespace
	for i := range 2 {
		n := &namespace{name: fmt.Sprintf("tapedeck-bench-%d-%d", os.Getpid(), i), host: fmt.Sprint("10.77.0.", i+1)}
		if err := n.create(ctx, g); err != nil {
			return nil, nil, fmt.Errorf("making a network namespace, which needs root and iproute2: %w", err)
		}
		sites = append(sites, n)
	}
	go carry(sites[0].tunnel, sites[1].tunnel)
	go carry(sites[1].tunnel, sites[0].tunnel)
	return sites[0], sites[1], nil
}

func (n *namespace) create(ctx context.Context, g *group) error {
	ip := func(args ...string) error {
		_, err := process.Output(command(context.WithoutCancel(ctx), append([]string{"ip"}, args...)...))
		return err
	}
	if err := ip("netns", "add", n.name); err != nil {
		return err
	}
	g.onClose(func() { _ = ip("netns", "delete", n.name) })
	if err := n.within(n.openTunnel); err != nil {
		return err
	}
	g.onClose(func() { _ = n.tunnel.Close() })
	return errors.Join(
		ip("-n", n.name, "link", "set", "lo", "up"),
		ip("-n", n.name, "address", "add", n.host+"/24", "dev", "wan"),
		ip("-n", n.name, "link", "set", "wan", "mtu", fmt.Sprint(wanMTU), "txqueuelen", "5000", "up"),
	)
}

func (n *namespace) openTunnel() error {
	request, err := unix.NewIfreq("wan")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return errors.Join(err, unix.Close(fd))
	}
	n.tunnel = os.NewFile(uintptr(fd), "wan")
	return nil
}

// within does some work in the namespace. The sockets that it makes stay there.
func (n *namespace) within(work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer home.Close()
	there, err := os.Open("/run/netns/" + n.name)
	if err != nil {
		return err
	}
	defer there.Close()
	if err := unix.Setns(int(there.Fd()), unix.CLONE_NEWNET); err != nil {
		return err
	}
	return errors.Join(work(), unix.Setns(int(home.Fd()), unix.CLONE_NEWNET))
}

// Dial makes the namespace a client.Dialer.
func (n *namespace) Dial(ctx context.Context, address string) (conn net.Conn, err error) {
	err = n.within(func() (err error) {
		conn, err = (&net.Dialer{}).DialContext(ctx, "tcp", address)
		return err
	})
	return conn, err
}

// carry is one direction of the path, until either end is closed.
func carry(from, to *os.File) {
	type packet struct {
		data []byte
		due  time.Time
	}
	onTheWay := make(chan packet, 1<<16)
	go func() {
		for p := range onTheWay {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data) // a path may lose packets
		}
	}()
	defer close(onTheWay)
	buffer := make([]byte, wanMTU)
	for linkFree := time.Now(); ; {
		size, err := from.Read(buffer)
		if err != nil {
			return
		}
		now := time.Now()
		if linkFree.Sub(now) > wanQueue {
			continue
		}
		if linkFree.Before(now) {
			linkFree = now
		}
		linkFree = linkFree.Add(time.Duration(float64(size) / wanBytesPerSecond * float64(time.Second)))
		onTheWay <- packet{slices.Clone(buffer[:size]), linkFree.Add(wanDelay)}
	}
}
