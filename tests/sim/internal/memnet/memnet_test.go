package memnet

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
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

// redial replaces the pair's connection with one more.
func (p pair) redial() pair {
	var err error
	p.near, err = p.client.Dial(p.Context(), address)
	p.want(err, nil)
	p.far, err = p.network.listeners[address].Accept()
	p.want(err, nil)
	return p
}

func TestALargeWriteHoldsUpOnlyItsOwnFlow(t *testing.T) {
	connected(t, func(p pair) {
		release, large := p.network.HoldLarge(fromClient), strings.Repeat("x", packetSize+1)
		p.send(p.near, "small")
		p.send(p.near, large)
		p.send(p.near, "behind")
		p.expect(p.far, "small", os.ErrDeadlineExceeded)
		other := p.redial()
		other.send(other.near, "beside")
		other.expect(other.far, "beside", os.ErrDeadlineExceeded)
		release()
		p.expect(p.far, large+"behind", os.ErrDeadlineExceeded)
	})
}

func TestNewConnectionsWorkBesideForgottenOnes(t *testing.T) {
	connected(t, func(p pair) {
		p.network.Forget(fromClient)
		p.send(p.far, "unheard")
		p.expect(p.near, "", os.ErrDeadlineExceeded)
		p = p.redial()
		p.send(p.far, "heard")
		p.expect(p.near, "heard", os.ErrDeadlineExceeded)
	})
}

func TestAThrottledFlowTricklesUntilItsRelease(t *testing.T) {
	connected(t, func(p pair) {
		undo, full := p.network.Throttle(fromClient, packetSize*5/2), strings.Repeat("x", packetSize)
		p.send(p.near, strings.Repeat(full, 20))
		p.expect(p.far, full+full, os.ErrDeadlineExceeded)
		undo()
		p.expect(p.far, strings.Repeat(full, 18), os.ErrDeadlineExceeded)
	})
}

func TestLostPacketsCostDoublingTimeouts(t *testing.T) {
	connected(t, func(p pair) {
		p.network.Lose(fromClient, 0.2)
		stalls := map[time.Duration]int{}
		for range 1000 {
			began := time.Now()
			p.send(p.near, "x")
			_, err := p.far.Read(make([]byte, 1))
			p.want(err, nil)
			stalls[time.Since(began).Truncate(time.Millisecond)]++
		}
		once, twice := stalls[200*time.Millisecond], stalls[600*time.Millisecond]
		if stalls[0] < 700 || once < 100 || twice < 10 || stalls[400*time.Millisecond] > 0 {
			p.Errorf("the stalls were %v", stalls)
		}
	})
}
