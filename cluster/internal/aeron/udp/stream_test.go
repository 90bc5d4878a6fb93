package udp

import (
	"bytes"
	"errors"
	"io"
	"math"
	"net/netip"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/aerontest/lossy"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

func dial(t testing.TB, to netip.AddrPort, g frame.Geometry, start frame.Position) *Sender {
	return must(listen(t).Send(SenderConfig{
		Stream: stream, Geometry: g, Start: start, Destination: to, Linger: patience,
	}))
}

func TestMessagesCrossABadPath(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		geometry frame.Geometry
		start    frame.Position
		bytes    int
	}{
		"short terms":      {small, 0, 400 << 10},
		"the smallest MTU": {frame.Geometry{TermLength: 64 << 10, MTU: 64}, 32, 70 << 10},
		"the largest MTU":  {frame.Geometry{TermLength: 4 << 20, MTU: 65504}, 0, 12 << 20},
		"wrapping term ids": {
			frame.Geometry{TermLength: 128 << 10, MTU: 1408, InitialTermID: math.MaxInt32 - 1}, 0, 600 << 10,
		},
		"far from zero": {frame.Geometry{TermLength: 1 << 30, MTU: 8192, InitialTermID: -9}, 1<<50 - 1<<20, 3 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			socket := listen(t)
			receiver := must(socket.Receive(ReceiverConfig{StreamID: stream.StreamID}))
			relay := lossy.New(t, socket.Address(), lossy.Faults{Seed: 1, Loss: 0.05, Repeat: 0.05, Reorder: 0.05})
			messages := messagesFor(c.geometry, 2, c.bytes)
			sender := dial(t, relay.Address(), c.geometry, c.start)
			finished := publish(t, sender, messages)

			image := accept(t, receiver)
			if image.Geometry() != c.geometry || image.JoinPosition() != c.start || image.Stream() != stream {
				t.Errorf("joined %+v of %+v at %d", image.Stream(), image.Geometry(), image.JoinPosition())
			}
			expectMessages(t, image, messages)
			check(t, <-finished)
			if relay.Dropped.Load() == 0 || relay.Repeated.Load() == 0 || relay.Reordered.Load() == 0 {
				t.Error("the path was too good")
			}
			if sender.socket.counters.ResentBytes.Load() == 0 || socket.counters.Malformed.Load() > 0 {
				t.Error("nothing was resent, or something was malformed")
			}
		})
	}
}

func TestReadyMadeFramesArriveAsTheyWere(t *testing.T) {
	t.Parallel()
	var run []byte
	at := frame.Position(0)
	for ; at < 40<<10; at += 160 {
		run = append(run, data(small, at, 160)...)
	}
	want := slices.Clone(run)
	pad := func(at, length frame.Position) []byte {
		header := frame.Header{Length: int32(length), Flags: frame.Whole, Stream: stream}
		header.TermID, header.TermOffset = frame.TermOf(small, at)
		return header.Append(nil)
	}
	last := data(small, 64<<10, 64)
	want = slices.Concat(want, pad(40<<10, 8<<10), pad(48<<10, 8<<10), pad(56<<10, 8<<10), last)
	run = slices.Concat(run, pad(at, 24<<10), last)
	for f := range frame.All(run) {
		f.Stamp(frame.Stream{}, 0, 0)
	}

	socket := listen(t)
	receiver := must(socket.Receive(ReceiverConfig{StreamID: stream.StreamID}))
	sender := dial(t, socket.Address(), small, 0)
	check(t, sender.Write(bounded(t), run))
	for _, bad := range [][]byte{last[:40], data(small, 0, 1440), pad(0, 64<<10), heartbeat(small, 0, 0)} {
		if err := sender.Write(bounded(t), bad); err == nil {
			t.Errorf("wrote %x", bad[:frame.HeaderLength])
		}
	}
	image := accept(t, receiver)
	var got []byte
	for len(got) < len(want) {
		got = append(got, must(image.Read(bounded(t))).Frames...)
	}
	if !bytes.Equal(got, want) {
		t.Error("other frames arrived")
	}
	check(t, sender.Drain(bounded(t)))
	sender.Revoke()
	if _, err := image.Read(bounded(t)); !errors.Is(err, ErrRevoked) {
		t.Errorf("got %v", err)
	}
}

func TestSessionsShareAChannel(t *testing.T) {
	t.Parallel()
	socket, sending := listen(t), listen(t)
	receiver := must(socket.Receive(ReceiverConfig{StreamID: stream.StreamID, MaxSessions: 2}))
	var finished []<-chan error
	for session := range catalog.SessionID(3) {
		sender := must(sending.Send(SenderConfig{
			Stream: frame.Stream{SessionID: session, StreamID: stream.StreamID}, Geometry: small,
			Destination: socket.Address(), Linger: patience, Timeout: patience,
		}))
		finished = append(finished, publish(t, sender, messagesFor(small, uint64(session), 100<<10)))
	}
	eventually(t, "the third is over the limit", func() bool { return socket.counters.OverLimit.Load() > 0 })
	for range finished {
		image := accept(t, receiver)
		session := image.Stream().SessionID
		expectMessages(t, image, messagesFor(small, uint64(session), 100<<10))
		check(t, <-finished[session])
	}
}

func TestAStalledReaderHoldsUpItsSenderAndLosesNothing(t *testing.T) {
	t.Parallel()
	socket := listen(t)
	receiver := must(socket.Receive(ReceiverConfig{StreamID: stream.StreamID}))
	sender := must(listen(t).Send(SenderConfig{
		Stream: stream, Geometry: small, Destination: socket.Address(), Linger: patience,
		Queue: 8 << 10, Timeout: 8 * beat,
	}))
	image := accept(t, receiver)
	<-sender.Connected()
	var messages [][]byte
	for message := make([]byte, 1000); sender.Offer(message) == nil; {
		messages = append(messages, message)
	}
	if sender.Position() > 40<<10 {
		t.Errorf("the sender took %d bytes", sender.Position())
	}
	statuses := &sender.socket.counters.DatagramsIn
	eventually(t, "the timeout is long past", func() bool { return statuses.Load() > 12 || sender.Err() != nil })
	finished := publish(t, sender, nil)
	expectMessages(t, image, messages)
	check(t, <-finished)
}

func TestASecondReceiverTakesOverAtTheCommit(t *testing.T) {
	t.Parallel()
	g := frame.Geometry{TermLength: 256 << 10, MTU: 1408, InitialTermID: RandomID()}
	publisher := listen(t)
	relay := lossy.New(t, publisher.Address(), lossy.Faults{Seed: 3, Loss: 0.02, Reorder: 0.05})
	sender := must(publisher.Send(SenderConfig{
		Stream: stream, Geometry: g, Mode: Dynamic, Linger: patience, Timeout: patience,
	}))
	messages := messagesFor(g, 4, 2<<20)
	finished := publish(t, sender, messages)
	config := ReceiverConfig{StreamID: stream.StreamID, Control: relay.Address(), ReceiverID: 9, ManualCommit: true}

	ctx, socket := bounded(t), listen(t)
	image := accept(t, must(socket.Receive(config)))
	var stored []byte
	var committed frame.Position
	takeovers := 0
	for {
		run, err := image.Read(ctx)
		if errors.Is(err, io.EOF) {
			break
		}
		check(t, err)
		if committed > frame.Position(takeovers+1)*(400<<10) {
			takeovers++
			check(t, socket.Close())
			socket = listen(t)
			image = must(must(socket.Receive(config)).Resume(stream.SessionID, g, committed, netip.AddrPort{}))
			continue
		}
		stored, committed = append(stored, run.Frames...), run.End
		image.Commit(committed)
	}
	image.Leave()
	check(t, <-finished)

	want := backlog{stream: stream, geometry: g}
	for _, message := range messages {
		want.addMessage(message)
	}
	var sent []byte
	for _, chunk := range want.chunks {
		sent = append(sent, chunk.Frames...)
	}
	if takeovers < 4 || !bytes.Equal(stored, sent) {
		t.Errorf("stored %d bytes of %d, through %d takeovers", len(stored), len(sent), takeovers)
	}
}

func TestAResponseChannelNeedsNoAddressOfTheClient(t *testing.T) {
	t.Parallel()
	server, responder, client := listen(t), listen(t), listen(t)
	requests := must(server.Receive(ReceiverConfig{StreamID: stream.StreamID}))
	asking := must(client.Send(SenderConfig{
		Stream: stream, Geometry: small, Destination: server.Address(), WantResponse: true,
	}))
	image := accept(t, requests)
	if !image.WantsResponse() {
		t.Error("no response is wanted")
	}
	answering := must(responder.Send(SenderConfig{
		Stream: frame.Stream{SessionID: 77, StreamID: 20}, Geometry: small, Mode: Response, Linger: patience,
	}))
	messages := messagesFor(small, 5, 10<<10)
	finished := publish(t, answering, messages)
	image.AnnounceResponse(answering)

	session := must(asking.ResponseSession(bounded(t)))
	responses := must(client.Receive(ReceiverConfig{
		StreamID: 20, SessionID: &session, Control: responder.Address(), Response: true,
	}))
	expectMessages(t, accept(t, responses), messages)
	check(t, <-finished)
}

func TestAMessageOverTheLimitIsSkipped(t *testing.T) {
	t.Parallel()
	socket := listen(t)
	receiver := must(socket.Receive(ReceiverConfig{StreamID: stream.StreamID}))
	sender := dial(t, socket.Address(), small, 0)
	for _, length := range []int{2001, 2000} {
		check(t, sender.Offer(make([]byte, length)))
	}
	reader := NewMessages(accept(t, receiver), 2000)
	if _, err := reader.Next(bounded(t)); !errors.Is(err, ErrTooLong) {
		t.Errorf("got %v", err)
	}
	if message := must(reader.Next(bounded(t))); len(message) != 2000 {
		t.Errorf("got %d bytes", len(message))
	}
}

func TestStreamsRunOverIPv6(t *testing.T) {
	t.Parallel()
	config := SocketConfig{Address: netip.MustParseAddrPort("[::1]:0")}
	socket, err := Listen(config)
	if err != nil {
		t.Skip("this machine has no IPv6:", err)
	}
	defer socket.Close()
	receiver := must(socket.Receive(ReceiverConfig{StreamID: stream.StreamID}))
	sender := must(listenWith(t, config).Send(SenderConfig{
		Stream: stream, Geometry: small, Destination: socket.Address(), Linger: patience,
	}))
	messages := messagesFor(small, 6, 200<<10)
	finished := publish(t, sender, messages)
	expectMessages(t, accept(t, receiver), messages)
	check(t, <-finished)
}

func TestClosingASocketEndsItsStreams(t *testing.T) {
	t.Parallel()
	socket := listen(t)
	if _, err := Listen(SocketConfig{Address: socket.Address()}); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("binding the same port gave %v", err)
	}
	receiver := must(socket.Receive(ReceiverConfig{StreamID: stream.StreamID}))
	sender := must(socket.Send(SenderConfig{Stream: stream, Geometry: small, Destination: socket.Address()}))
	image := accept(t, receiver)
	check(t, socket.Close())
	_, acceptErr := receiver.Accept(bounded(t))
	_, readErr := image.Read(bounded(t))
	for _, err := range []error{acceptErr, readErr, sender.Offer(nil)} {
		if !errors.Is(err, ErrClosed) {
			t.Errorf("got %v", err)
		}
	}
}

// pump returns a function that moves a run of short frames from a sender to a reader.
func pump(t testing.TB, frames int) (move func(), size int) {
	g := frame.Geometry{TermLength: 16 << 20, MTU: 1408}
	run := bytes.Repeat(data(g, 0, 128), frames)
	socket := listen(t)
	receiver := must(socket.Receive(ReceiverConfig{StreamID: stream.StreamID}))
	sender := dial(t, socket.Address(), g, 0)
	image, ctx := accept(t, receiver), bounded(t)
	return func() {
		check(t, sender.Write(ctx, run))
		for end := sender.Position(); must(image.Read(ctx)).End < end; {
		}
	}, len(run)
}

func TestNothingIsAllocatedForAFrameOrADatagram(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has the batched path")
	}
	const frames = 4096
	move, _ := pump(t, frames)
	// The race detector makes pools forget, so there may be a few.
	if allocations := testing.AllocsPerRun(20, move); allocations > frames/100 {
		t.Errorf("%v allocations for %d frames", allocations, frames)
	}
}

func BenchmarkStream(b *testing.B) {
	move, size := pump(b, 4096)
	b.SetBytes(int64(size))
	b.ReportAllocs()
	for b.Loop() {
		move()
	}
}
