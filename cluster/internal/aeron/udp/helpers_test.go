package udp

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 30 * time.Second

var (
	loopback = netip.MustParseAddrPort("127.0.0.1:0")
	stream   = frame.Stream{SessionID: -5, StreamID: 7}
	small    = frame.Geometry{TermLength: 64 << 10, MTU: 1408, InitialTermID: 1000}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func listenWith(t testing.TB, config SocketConfig) *Socket {
	t.Helper()
	s, err := Listen(config)
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func listen(t testing.TB) *Socket { return listenWith(t, SocketConfig{Address: loopback}) }

func accept(t testing.TB, r *Receiver) *Image {
	t.Helper()
	image, err := r.Accept(bounded(t))
	check(t, err)
	image.Start()
	return image
}

// messagesFor returns messages of all lengths that a geometry allows, mostly short ones.
func messagesFor(g frame.Geometry, seed uint64, total int) (messages [][]byte) {
	random := rand.New(rand.NewPCG(seed, 0))
	for total > 0 {
		longest := min([]int{0, 100, 100, 100, 3000, frame.MaxMessage(g)}[random.IntN(6)], frame.MaxMessage(g), total)
		message := make([]byte, random.IntN(longest+1))
		for i := range message {
			message[i] = byte(random.Uint32())
		}
		messages = append(messages, message)
		total -= len(message) + 1
	}
	return messages
}

// publish sends the messages and finishes, in the background.
func publish(t *testing.T, sender *Sender, messages [][]byte) <-chan error {
	ctx, result := bounded(t), make(chan error, 1)
	go func() {
		for _, message := range messages {
			if err := sender.Send(ctx, message); err != nil {
				result <- err
				return
			}
		}
		result <- sender.Finish(ctx)
	}()
	return result
}

func expectMessages(t *testing.T, image *Image, want [][]byte) {
	t.Helper()
	ctx, reader := bounded(t), NewMessages(image, 16<<20)
	for i, message := range want {
		if got, err := reader.Next(ctx); err != nil || !bytes.Equal(got, message) {
			t.Fatalf("message %d has %d bytes, want %d: %v", i, len(got), len(message), err)
		}
	}
	if _, err := reader.Next(ctx); !errors.Is(err, io.EOF) {
		t.Fatalf("the stream ends with %v", err)
	}
	image.Leave()
}

// data returns a DATA frame of the test stream that takes size bytes.
func data(g frame.Geometry, at frame.Position, size int) []byte {
	header := frame.Header{Length: int32(size), Flags: frame.Whole, Type: frame.TypeData, Stream: stream}
	header.Reserved = int64(at)
	header.TermID, header.TermOffset = frame.TermOf(g, at)
	return append(header.Append(nil), bytes.Repeat([]byte{byte(at / 32)}, max(size-frame.HeaderLength, 0))...)
}

func heartbeat(g frame.Geometry, at frame.Position, flags frame.Flags) []byte {
	header := frame.Header{Flags: frame.Whole | flags, Type: frame.TypeData, Stream: stream}
	header.TermID, header.TermOffset = frame.TermOf(g, at)
	return header.Append(nil)
}

func setup(g frame.Geometry, at frame.Position) []byte {
	s := frame.Setup{Stream: stream, Geometry: g}
	s.TermID, s.TermOffset = frame.TermOf(g, at)
	return s.Append(nil)
}

func status(g frame.Geometry, at frame.Position, window int32) []byte {
	s := frame.Status{Stream: stream, Window: window, ReceiverID: 1}
	s.TermID, s.TermOffset = frame.TermOf(g, at)
	return s.Append(nil)
}

func nak(g frame.Geometry, at frame.Position, length int32) []byte {
	n := frame.Nak{Stream: stream, Length: length}
	n.TermID, n.TermOffset = frame.TermOf(g, at)
	return n.Append(nil)
}

// script is a peer whose every datagram the test writes. Its socket is connected, as a stock unicast sender's is.
type script struct {
	t      *testing.T
	conn   *net.UDPConn
	socket *Socket
}

func scriptFor(t *testing.T, s *Socket) *script { return scriptAt(t, s, s.Address()) }

func scriptAt(t *testing.T, s *Socket, address netip.AddrPort) *script {
	conn := must(net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(address)))
	t.Cleanup(func() { _ = conn.Close() })
	return &script{t, conn, s}
}

func (p *script) address() netip.AddrPort { return p.conn.LocalAddr().(*net.UDPAddr).AddrPort() }

// send returns once the socket has dealt with the datagrams.
func (p *script) send(datagrams ...[]byte) {
	p.t.Helper()
	want := p.socket.counters.DatagramsIn.Load() + uint64(len(datagrams))
	for _, datagram := range datagrams {
		must(p.conn.Write(datagram))
	}
	eventually(p.t, "the datagrams were read", func() bool { return p.socket.counters.DatagramsIn.Load() >= want })
}

// await skips datagrams until one is wanted.
func (p *script) await(wanted func(frame.Type, []byte) bool) []byte {
	p.t.Helper()
	check(p.t, p.conn.SetReadDeadline(time.Now().Add(patience)))
	for buffer := make([]byte, longestDatagram); ; {
		n, err := p.conn.Read(buffer)
		check(p.t, err)
		if wanted(must(frame.Check(buffer[:n])), buffer[:n]) {
			return buffer[:n]
		}
	}
}

func anything(frame.Type, []byte) bool { return true }

func exactly(want []byte) func(frame.Type, []byte) bool {
	return func(_ frame.Type, got []byte) bool { return bytes.Equal(got, want) }
}

func (p *script) next(kind frame.Type) []byte {
	p.t.Helper()
	return p.await(func(got frame.Type, b []byte) bool {
		return got == kind && (got != frame.TypeData || !frame.Frame(b).IsHeartbeat())
	})
}

// awaitGrant waits for a status message with a position and a limit.
func (p *script) awaitGrant(g frame.Geometry, position, limit frame.Position) (s frame.Status) {
	p.t.Helper()
	for {
		s = frame.DecodeStatus(p.next(frame.TypeStatus))
		at := frame.PositionOf(g, s.TermID, s.TermOffset)
		if at > position || at+frame.Position(s.Window) > limit {
			p.t.Fatalf("granted %d from %d, want up to %d from %d", s.Window, at, limit, position)
		}
		if at == position && at+frame.Position(s.Window) == limit {
			return s
		}
	}
}
