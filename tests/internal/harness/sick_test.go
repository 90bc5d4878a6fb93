//go:build linux

package harness

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// echoing is a cluster whose members are proxies in front of servers that send back what they get.
func echoing(t *testing.T) (c *Cluster, n1, n2 *Member) {
	c = New(t, Options{Proxied: true, Unstarted: true})
	for _, m := range c.Members {
		server, err := net.Listen("tcp", m.Listen)
		Must(t, err)
		t.Cleanup(func() { _ = server.Close() })
		go func() {
			for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
				go func() {
					_, _ = io.Copy(conn, conn)
					_ = conn.Close()
				}()
			}
		}()
		_, err = c.network.serve(m.Name, m.Address, m.Listen)
		Must(t, err)
	}
	return c, c.Members[0], c.Members[1]
}

// call is a connection from one member to another that has worked once.
type call struct {
	t    *testing.T
	conn net.Conn
}

func dial(t *testing.T, from, to *Member) call {
	conn, err := net.Dial("tcp", to.Address)
	Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	head := fmt.Appendf(nil, "GET / HTTP/1.1\r\nHost: x\r\nUser-Agent: tapedeck/1 (%s)\r\n\r\n", from.Name)
	made := call{t, conn}
	Must(t, made.echo(head, Patience))
	return made
}

func (c call) echo(data []byte, within time.Duration) error {
	Must(c.t, c.conn.SetDeadline(time.Now().Add(within)))
	_, errOut := c.conn.Write(data)
	_, errIn := io.ReadFull(c.conn, data)
	return errors.Join(errOut, errIn)
}

func (c call) passes(size int) {
	c.t.Helper()
	Must(c.t, c.echo(make([]byte, size), Patience))
}

func (c call) stalls(size int) {
	c.t.Helper()
	if err := c.echo(make([]byte, size), 100*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("%d bytes were not held up: %v", size, err)
	}
}

func TestADeafPortSparesTheMembersOwnConnections(t *testing.T) {
	c, n1, n2 := echoing(t)
	in, out := dial(t, n2, n1), dial(t, n1, n2)
	release := c.DeafenPort(n1)
	in.stalls(1)
	out.passes(1)
	release()
	in.passes(1)
}

func TestOnlyLargePiecesAreHeld(t *testing.T) {
	c, n1, n2 := echoing(t)
	small, large := dial(t, n2, n1), dial(t, n2, n1)
	c.HoldLarge(From(n1))
	large.stalls(2 * packetSize)
	small.passes(100)
}

func TestNewConnectionsWorkBesideForgottenOnes(t *testing.T) {
	c, n1, n2 := echoing(t)
	old := dial(t, n2, n1)
	c.ForgetConnections(From(n1))
	old.stalls(1)
	dial(t, n2, n1).passes(1)
}

func TestAThrottledLinkTakesItsTime(t *testing.T) {
	c, n1, n2 := echoing(t)
	slow, began := dial(t, n2, n1), time.Now()
	c.Throttle(To(n1), 100_000)
	slow.passes(20_000)
	if took := time.Since(began); took < 200*time.Millisecond {
		t.Errorf("it took only %v", took)
	}
}

func TestAHungDiskHoldsAWriteUntilItsRelease(t *testing.T) {
	_, n1, _ := echoing(t)
	disk, written := n1.MountDisk(), make(chan error, 1)
	release := disk.Hang()
	go func() { written <- os.Mkdir(n1.DataDir, 0o700) }()
	select {
	case err := <-written:
		t.Fatalf("the write ended with %v", err)
	case <-time.After(100 * time.Millisecond):
	}
	release()
	Must(t, <-written)

	disk.KeepStalling(50*time.Millisecond, 10*time.Millisecond)
	Must(t, os.Remove(n1.DataDir))
}

func TestADiskWithoutInodesMakesNoFile(t *testing.T) {
	_, n1, _ := echoing(t)
	disk := n1.MountDisk()
	path := filepath.Join(disk.dir, "file")
	undo := disk.UseUpInodes()
	if err := os.WriteFile(path, nil, 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("making a file gave %v", err)
	}
	undo()
	Must(t, os.WriteFile(path, nil, 0o600))
}
