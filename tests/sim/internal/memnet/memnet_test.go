package memnet

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

const address = "127.1.0.2:7101"

// pair is one connection, from a client to a server.
type pair struct {
	*testing.T
	network        *Network
	client, server *Process
	near, far      net.Conn
}

func connected(t *testing.T, test func(pair)) {
	synctest.Test(t, func(t *testing.T) {
		p := pair{T: t, network: New(1)}
		p.client, p.server = p.network.Start("127.1.0.1"), p.network.Start("127.1.0.2")
		listener, err := p.server.Listen(address)
		p.want(err, nil)
		p.near, err = p.client.Dial(t.Context(), address)
		p.want(err, nil)
		p.far, err = listener.Accept()
		p.want(err, nil)
		test(p)
	})
}

func (p pair) want(got, want error) {
	p.Helper()
	if !errors.Is(got, want) {
		p.Fatalf("got %v, want %v", got, want)
	}
}

func (p pair) send(from net.Conn, text string) {
	p.Helper()
	_, err := io.WriteString(from, text)
	p.want(err, nil)
}

// expect reads for up to a second, and demands the text and then the error. Nil is the stream's end.
func (p pair) expect(at net.Conn, text string, then error) {
	p.Helper()
	p.want(at.SetReadDeadline(time.Now().Add(time.Second)), nil)
	got, err := io.ReadAll(at)
	if string(got) != text {
		p.Fatalf("read %q, want %q", got, text)
	}
	p.want(err, then)
}

func fromClient(f Flow) bool { return f.From == "127.1.0.1" }

func TestHalfClose(t *testing.T) {
	connected(t, func(p pair) {
		p.send(p.near, "question")
		p.want(p.near.(*conn).CloseWrite(), nil)
		p.expect(p.far, "question", nil)
		p.send(p.far, "answer")
		p.expect(p.near, "answer", os.ErrDeadlineExceeded)
	})
}

func TestHoldIsOneWayAndLosesNothing(t *testing.T) {
	connected(t, func(p pair) {
		release := p.network.Hold(fromClient)
		p.send(p.near, "held")
		p.send(p.far, "free")
		p.expect(p.near, "free", os.ErrDeadlineExceeded)
		p.expect(p.far, "", os.ErrDeadlineExceeded)
		ctx, cancel := context.WithTimeout(p.Context(), time.Second)
		defer cancel()
		_, err := p.client.Dial(ctx, address)
		p.want(err, context.DeadlineExceeded)
		release()
		p.expect(p.far, "held", os.ErrDeadlineExceeded)
	})
}

func TestDelayKeepsTheOrder(t *testing.T) {
	connected(t, func(p pair) {
		p.network.Delay(fromClient, 900*time.Millisecond)
		for _, letter := range "in order" {
			p.send(p.near, string(letter))
		}
		p.expect(p.far, "in order", os.ErrDeadlineExceeded)
	})
}

func TestFullBufferBlocksAWrite(t *testing.T) {
	connected(t, func(p pair) {
		p.want(p.near.SetWriteDeadline(time.Now().Add(time.Second)), nil)
		written, err := p.near.Write(make([]byte, bufferSize+1))
		p.want(err, os.ErrDeadlineExceeded)
		if written != bufferSize {
			p.Errorf("wrote %d bytes", written)
		}
	})
}

func TestKillClosesAndRefuses(t *testing.T) {
	connected(t, func(p pair) {
		p.send(p.far, "last words")
		p.server.Kill()
		p.expect(p.near, "last words", nil)
		_, err := p.client.Dial(p.Context(), address)
		p.want(err, syscall.ECONNREFUSED)
	})
}

func TestVanishedPeerIsSilentUntilSpokenTo(t *testing.T) {
	connected(t, func(p pair) {
		p.server.Vanish()
		p.expect(p.near, "", os.ErrDeadlineExceeded)
		p.send(p.near, "hello")
		p.expect(p.near, "", syscall.ECONNRESET)
	})
}

func TestResetLosesWhatIsOnItsWay(t *testing.T) {
	connected(t, func(p pair) {
		p.send(p.near, "lost")
		if broken := p.network.Reset(fromClient); broken != 1 {
			p.Errorf("broke %d connections", broken)
		}
		p.expect(p.far, "", syscall.ECONNRESET)
		_, err := p.near.Write([]byte("more"))
		p.want(err, syscall.EPIPE)
	})
}
