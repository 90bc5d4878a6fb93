// Package peertest runs an Aeron client that is written in Go against real members, so that no JVM is needed.
package peertest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/clustertest"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/aerontest/lossy"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/remote"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/transport/loopback"
)

const (
	patience     = time.Minute
	dataStream   = 7
	replayStream = 8
)

var (
	usual   = frame.Geometry{TermLength: 256 << 10, MTU: 1408, InitialTermID: 12345}
	badPath = lossy.Faults{Seed: 1, Loss: 0.03, Repeat: 0.03, Reorder: 0.05}
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func start(t *testing.T, members int) *clustertest.Cluster {
	return clustertest.Start(t, clustertest.Options{
		Members: members, Aeron: true, SegmentSize: 1 << 20, Timeout: patience,
	})
}

func doorOf(m *clustertest.Member) netip.AddrPort { return netip.MustParseAddrPort(m.AeronAddress()) }

func listen(t *testing.T) *udp.Socket {
	t.Helper()
	socket, err := udp.Listen(udp.SocketConfig{Address: netip.MustParseAddrPort("127.0.0.1:0")})
	check(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func endpoint(at netip.AddrPort) string { return "aeron:udp?endpoint=" + at.String() }

// client is a control session. All its streams cross a path with its faults.
type client struct {
	t       *testing.T
	archive *remote.Archive
	faults  lossy.Faults

	mu   sync.Mutex
	news []control.Message
}

func connect(t *testing.T, m *clustertest.Member, faults lossy.Faults) *client {
	t.Helper()
	c, socket := &client{t: t, faults: faults}, listen(t)
	var err error
	c.archive, err = remote.Connect(bounded(t), remote.Config{
		Socket: socket, Address: c.pathTo(doorOf(m)), ReturnAddress: c.pathTo(socket.Address()),
		Stream: catalog.StreamID(control.RequestStream), Timeout: patience,
		OnNews: func(message control.Message) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.news = append(c.news, message)
		},
	})
	check(t, err)
	t.Cleanup(func() { c.archive.Close(t.Context()) })
	return c
}

func (c *client) pathTo(target netip.AddrPort) netip.AddrPort {
	if c.faults == (lossy.Faults{}) {
		return target
	}
	c.faults.Seed++
	return lossy.New(c.t, target, c.faults).Address()
}

func (c *client) try(template control.Template, fill func(*control.Request)) (int64, error) {
	request := control.NewRequest(template)
	fill(request)
	return c.archive.Ask(bounded(c.t), request)
}

func (c *client) ask(template control.Template, fill func(*control.Request)) int64 {
	c.t.Helper()
	result, err := c.try(template, fill)
	check(c.t, err)
	return result
}

// next returns the oldest signal or late error that has not been returned.
func (c *client) next() (message control.Message) {
	c.t.Helper()
	eventually(c.t, "there is a signal", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		if len(c.news) > 0 {
			message, c.news = c.news[0], c.news[1:]
		}
		return message != nil
	})
	return message
}

// expect returns the recording of the next signal, which must be of the given kind and position.
func (c *client) expect(kind control.SignalKind, position frame.Position) int64 {
	c.t.Helper()
	message := c.next()
	signal, isSignal := message.(*control.Signal)
	if !isSignal || signal.Kind != kind || signal.Position != position {
		c.t.Fatalf("got %+v, want signal %d at %d", message, kind, position)
	}
	return signal.Recording
}

func (c *client) expectError(code control.ErrorCode, words string) {
	c.t.Helper()
	message := c.next()
	response, isResponse := message.(*control.Response)
	if !isResponse {
		c.t.Fatalf("got %+v, want error %d", message, code)
	}
	expectRefusal(c.t, response.Err(), code, words)
}

func expectRefusal(t *testing.T, err error, code control.ErrorCode, words string) {
	t.Helper()
	refusal, _ := errors.AsType[*control.Error](err)
	if refusal == nil || refusal.Code != code || !strings.Contains(refusal.Text, words) {
		t.Errorf("got %#v, want error %d with %q", err, code, words)
	}
}

func (c *client) position(recording int64) frame.Position {
	c.t.Helper()
	return frame.Position(c.ask(control.MaxPosition, func(r *control.Request) { r.Recording = recording }))
}

func (c *client) awaitPosition(recording int64, position frame.Position) {
	c.t.Helper()
	eventually(c.t, "the recording has caught up", func() bool { return c.position(recording) >= position })
}

func (c *client) subscribe(channel string) {
	c.t.Helper()
	c.ask(control.StartRecording, func(r *control.Request) {
		r.Channel, r.Stream, r.Location = channel, dataStream, control.Remote
	})
}

// subscribeUnicast returns where publishers send.
func (c *client) subscribeUnicast() netip.AddrPort {
	c.t.Helper()
	at := loopback.ReserveFor(c.t)
	c.subscribe(endpoint(at))
	return c.pathTo(at)
}

// tape is a publisher, and all that it has published.
type tape struct {
	t         *testing.T
	recording int64
	geometry  frame.Geometry
	sender    *udp.Sender
	random    *rand.Rand
	// frames has the DATA frames. Padding is only what lies between them.
	frames     []frame.Frame
	start, end frame.Position
}

// publish begins a stream to a subscription, and waits for its recording. It fills in the stream and the timeouts.
func (c *client) publish(socket *udp.Socket, config udp.SenderConfig) *tape {
	c.t.Helper()
	config.Stream = frame.Stream{SessionID: catalog.SessionID(udp.RandomID()), StreamID: dataStream}
	config.Linger, config.Timeout, config.Queue = patience, patience, 64<<20
	sender, err := socket.Send(config)
	check(c.t, err)
	recording := c.expect(control.SignalStart, config.Start)
	return &tape{
		t: c.t, recording: recording, geometry: config.Geometry, sender: sender, start: config.Start, end: config.Start,
		random: rand.New(rand.NewPCG(uint64(recording), uint64(config.Geometry.MTU))),
	}
}

func (c *client) record(g frame.Geometry, start frame.Position) *tape {
	c.t.Helper()
	return c.publish(listen(c.t), udp.SenderConfig{Geometry: g, Start: start, Destination: c.subscribeUnicast()})
}

// write queues at least so many bytes: messages of every length, some with reserved values, and abandoned claims.
func (p *tape) write(bytes frame.Position) *tape {
	p.t.Helper()
	longest := min(frame.MaxMessage(p.geometry), 256<<10)
	var run []byte
	for until := p.end + bytes; p.end < until; {
		length := p.random.IntN(1 + []int{0, 100, 100, 100, 100, 100, 3000, longest}[p.random.IntN(8)])
		restOfTerm := frame.TermEnd(p.geometry, p.end) - p.end
		switch {
		case frame.Position(frame.FramedLength(p.geometry, length)) > restOfTerm:
			run = p.pad(run, restOfTerm)
		case p.random.IntN(30) == 0:
			run = p.pad(run, min(96, restOfTerm))
		default:
			run = p.message(run, length)
		}
	}
	check(p.t, p.sender.Write(bounded(p.t), run))
	return p
}

func (p *tape) pad(run []byte, span frame.Position) []byte {
	p.end += span
	return frame.Header{Length: int32(span), Flags: frame.Whole, Type: frame.TypePad}.Append(run)
}

func (p *tape) message(run []byte, length int) []byte {
	for flags := frame.First; !flags.Has(frame.Last); {
		size := min(length, int(p.geometry.MTU)-frame.HeaderLength)
		if length -= size; length == 0 {
			flags |= frame.Last
		}
		header := frame.Header{Length: int32(frame.HeaderLength + size), Flags: flags, Type: frame.TypeData}
		header.TermID, header.TermOffset = frame.TermOf(p.geometry, p.end)
		if p.random.IntN(4) == 0 {
			header.Reserved = p.random.Int64()
		}
		f := frame.Frame(header.Append(nil))
		for len(f) < int(header.Length) {
			f = binary.LittleEndian.AppendUint64(f, p.random.Uint64())
		}
		f = append(f[:header.Length], make([]byte, frame.Align(size)-size)...)
		p.frames, p.end, run = append(p.frames, f), p.end+f.Span(), append(run, f...)
		flags &^= frame.First
	}
	return run
}

// finish ends the stream, which must stop its recording.
func (c *client) finish(p *tape) *tape {
	c.t.Helper()
	check(c.t, p.sender.Finish(bounded(c.t)))
	if stopped := c.expect(control.SignalStop, p.end); stopped != p.recording {
		c.t.Fatalf("recording %d has stopped, and not %d", stopped, p.recording)
	}
	return p
}

// replay follows a recording from a position.
func (c *client) replay(recording int64, from frame.Position) *udp.Image {
	c.t.Helper()
	socket := listen(c.t)
	receiver, err := socket.Receive(udp.ReceiverConfig{StreamID: replayStream, Window: 128 << 10, Silence: patience})
	check(c.t, err)
	id := c.ask(control.Replay, func(r *control.Request) {
		r.Recording, r.Position = recording, from
		r.Channel, r.Stream = endpoint(c.pathTo(socket.Address())), replayStream
	})
	image, err := receiver.Accept(bounded(c.t))
	check(c.t, err)
	if image.Stream().SessionID != catalog.SessionID(id) {
		c.t.Errorf("replay %d has session %d", id, image.Stream().SessionID)
	}
	image.Start()
	return image
}

// expectReplay reads a replay to its end. It must be what was published from where it begins, frame for frame.
func (p *tape) expectReplay(image *udp.Image) {
	p.t.Helper()
	if image.Geometry() != p.geometry {
		p.t.Fatalf("the replay has %+v, want %+v", image.Geometry(), p.geometry)
	}
	isEarlier := func(f frame.Frame) bool { return f.Position(p.geometry) < image.JoinPosition() }
	want, ctx := slices.DeleteFunc(slices.Clone(p.frames), isEarlier), bounded(p.t)
	for {
		run, err := image.Read(ctx)
		if errors.Is(err, io.EOF) && len(want) == 0 && run.End == p.end {
			image.Leave()
			return
		}
		if err != nil {
			p.t.Fatalf("the replay ends at %d, not %d, with %d frames to come: %v", run.End, p.end, len(want), err)
		}
		for got := range frame.All(run.Frames) {
			if got.IsPad() {
				continue
			}
			got.Stamp(frame.Stream{}, got.TermID(), got.TermOffset())
			if len(want) == 0 || !bytes.Equal(got, want[0]) {
				p.t.Fatalf("the frame at %d, %+v, was not published", got.Position(p.geometry), got.Header())
			}
			want = want[1:]
		}
	}
}
