package udp

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"runtime"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

// smallUncommitted is half of a small term, less its longest message in six fragments.
const smallUncommitted = 32<<10 - (8<<10 + 6*32)

// joined returns a started image, and the peer that plays its sender.
func joined(t *testing.T, config ReceiverConfig, g frame.Geometry) (*Image, *script) {
	socket := listen(t)
	config.StreamID = stream.StreamID
	receiver := must(socket.Receive(config))
	publisher := scriptFor(t, socket)
	publisher.send(setup(g, 0))
	return accept(t, receiver), publisher
}

func TestASessionHearsNothingUntilItIsStarted(t *testing.T) {
	t.Parallel()
	socket := listen(t)
	receiver := must(socket.Receive(ReceiverConfig{StreamID: stream.StreamID, ReceiverID: 9, GroupTag: new(int64(7))}))
	publisher := scriptFor(t, socket)
	publisher.send(heartbeat(small, 64, 0), setup(small, 64), setup(small, 64), data(small, 128, 32))
	image := must(receiver.Accept(bounded(t)))
	if sent := socket.counters.DatagramsOut.Load(); sent > 0 {
		t.Errorf("%d datagrams went out", sent)
	}
	image.Start()
	if got := publisher.awaitGrant(small, 64, 64+smallUncommitted); got.ReceiverID != 9 || got.GroupTag != 7 {
		t.Errorf("got %+v", got)
	}
	if got := publisher.next(frame.TypeNak); !bytes.Equal(got, nak(small, 64, 64)) {
		t.Errorf("got %+v", frame.DecodeNak(got))
	}

	other := data(small, 0, 32)
	frame.Frame(other).Stamp(frame.Stream{SessionID: 1, StreamID: stream.StreamID}, 0, 0)
	publisher.send(other)
	publisher.await(exactly(frame.Status{
		Flags: frame.SendSetup, Stream: frame.Frame(other).Stream(), ReceiverID: 9, HasGroupTag: true, GroupTag: 7,
	}.Append(nil)))
}

func TestTheLimitFollowsTheReadingAndStopsShortOfHalfATermPastTheCommit(t *testing.T) {
	t.Parallel()
	const window = 8 << 10
	image, publisher := joined(t, ReceiverConfig{ManualCommit: true, Window: window}, small)
	var at frame.Position
	for ; at+window < smallUncommitted; at += 4 << 10 {
		publisher.awaitGrant(small, 0, at+window)
		publisher.send(data(small, at, 1024), data(small, at+1024, 1024))
		publisher.send(data(small, at+2048, 1024), data(small, at+3072, 1024))
		must(image.Poll())
	}
	publisher.awaitGrant(small, 0, smallUncommitted)
	image.Commit(1 << 40) // only what was read can be committed
	publisher.send(heartbeat(small, at, frame.EndOfStream))
	if _, err := image.Read(bounded(t)); !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
	if got := publisher.awaitGrant(small, at, at+window); got.Flags != 0 {
		t.Errorf("flags %x before leaving", got.Flags)
	}
	image.Leave()
	publisher.send(setup(small, 0), heartbeat(small, at, frame.EndOfStream))
	for range 2 {
		publisher.await(func(kind frame.Type, b []byte) bool { return frame.DecodeStatus(b).Flags == frame.Leaving })
	}
	if image.receiver.next() != nil {
		t.Error("a late SETUP began the stream again")
	}
	publisher.send(setup(small, at))
	if extension := accept(t, image.receiver); extension.JoinPosition() != at {
		t.Errorf("the next stream begins at %d", extension.JoinPosition())
	}
}

func TestAGapIsAskedForAgainAndOneTermAtATime(t *testing.T) {
	t.Parallel()
	const termEnd = 64 << 10
	socket := listen(t)
	publisher := scriptFor(t, socket)
	receiver := must(socket.Receive(ReceiverConfig{StreamID: stream.StreamID}))
	image := must(receiver.Resume(stream.SessionID, small, termEnd-64, netip.AddrPort{}))
	publisher.send(heartbeat(small, termEnd+96, frame.EndOfStream))
	publisher.awaitGrant(small, termEnd-64, termEnd-64+smallUncommitted)
	for range 2 {
		if got := publisher.next(frame.TypeNak); !bytes.Equal(got, nak(small, termEnd-64, 64)) {
			t.Fatalf("got %+v", frame.DecodeNak(got))
		}
	}
	publisher.send(data(small, termEnd-64, 64))
	publisher.await(exactly(nak(small, termEnd, 96)))
	publisher.send(data(small, termEnd, 96))
	run := must(image.Poll())
	if _, err := image.Poll(); run.End != termEnd+96 || len(run.Frames) != 160 || !errors.Is(err, io.EOF) {
		t.Errorf("read up to %d, and then %v", run.End, err)
	}
}

func TestAGapThatTheSenderHasLeftBehindIsReported(t *testing.T) {
	t.Parallel()
	image, publisher := joined(t, ReceiverConfig{}, small)
	const beyond = 64 + 40<<10 + 32
	publisher.send(data(small, 0, 64), heartbeat(small, beyond, 0))
	if run := must(image.Read(bounded(t))); run.End != 64 {
		t.Errorf("read up to %d", run.End)
	}
	var err error
	eventually(t, "the image gives up", func() bool {
		publisher.send(heartbeat(small, beyond, 0))
		_, err = image.Poll()
		return err != nil
	})
	if gap, _ := errors.AsType[*GapError](err); gap == nil || *gap != (GapError{64, beyond}) {
		t.Errorf("got %v", err)
	}
}

func TestSilenceIsReportedAndDrawsNoDatagrams(t *testing.T) {
	t.Parallel()
	image, publisher := joined(t, ReceiverConfig{Silence: 2 * beat}, small)
	for range 2 {
		if _, err := image.Read(bounded(t)); !errors.Is(err, ErrSilent) {
			t.Fatalf("got %v", err)
		}
	}
	if sent := image.socket.counters.DatagramsOut.Load(); sent != 1 {
		t.Errorf("one SETUP drew %d datagrams", sent)
	}
	publisher.send(data(small, 0, 32))
	if run := must(image.Read(bounded(t))); run.End != 32 {
		t.Errorf("read up to %d", run.End)
	}
}

func TestBadDatagramsAreDroppedAndCounted(t *testing.T) {
	t.Parallel()
	image, publisher := joined(t, ReceiverConfig{}, small)
	counters := image.socket.counters
	scriptFor(t, image.socket).send(data(small, 0, 64), heartbeat(small, 0, frame.EndOfStream|frame.Revoked))
	publisher.send([]byte("hello"), nil, data(small, 0, 1440), status(small, 0, 0), data(small, 60<<10, 32))
	got := []uint64{
		counters.WrongSource.Load(), counters.Malformed.Load(), counters.Unwanted.Load(), counters.OverLimit.Load(),
	}
	if want := []uint64{2, 3, 1, 1}; !slices.Equal(got, want) {
		t.Errorf("counted %v, want %v", got, want)
	}
	if run, err := image.Poll(); len(run.Frames) > 0 || err != nil {
		t.Errorf("got %d bytes, %v", len(run.Frames), err)
	}

	closed := listenWith(t, SocketConfig{Address: loopback, Allow: func(netip.Addr) bool { return false }})
	receiver := must(closed.Receive(ReceiverConfig{StreamID: stream.StreamID}))
	scriptFor(t, closed).send(setup(small, 0))
	if receiver.next() != nil || closed.counters.NotAllowed.Load() != 1 {
		t.Error("a stranger was heard")
	}
}

func TestARefusedSessionIsToldWhyAndNotOfferedAgain(t *testing.T) {
	t.Parallel()
	socket := listen(t)
	receiver := must(socket.Receive(ReceiverConfig{StreamID: stream.StreamID}))
	publisher := scriptFor(t, socket)
	publisher.send(setup(small, 0))
	must(receiver.Accept(bounded(t))).Refuse("no room")
	publisher.send(setup(small, 0))
	got := frame.DecodeError(publisher.next(frame.TypeError))
	if string(got.Text) != "no room" || receiver.next() != nil {
		t.Errorf("got %+v", got)
	}
}

func TestAWildcardSocketAnswersFromTheAddressThatWasDialled(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux says which address was dialled")
	}
	for _, wildcard := range []string{"0.0.0.0:0", "[::]:0"} {
		socket := listenWith(t, SocketConfig{Address: netip.MustParseAddrPort(wildcard)})
		receiver := must(socket.Receive(ReceiverConfig{StreamID: stream.StreamID}))
		second := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.2"), socket.Address().Port())
		publisher := scriptAt(t, socket, second)
		publisher.send(setup(small, 0))
		if source := accept(t, receiver).Source(); source != publisher.address() {
			t.Errorf("the source is %v", source)
		}
		publisher.awaitGrant(small, 0, smallUncommitted)
	}
}

func TestASenderThatIsNeverHeardAgainIsLeftInPeace(t *testing.T) {
	t.Parallel()
	socket := listen(t)
	receiver := must(socket.Receive(ReceiverConfig{StreamID: stream.StreamID, Silence: 2 * beat}))
	image := must(receiver.Resume(stream.SessionID, small, 0, scriptFor(t, socket).address()))
	sentBySilence := func() uint64 {
		if _, err := image.Read(bounded(t)); !errors.Is(err, ErrSilent) {
			t.Fatalf("got %v", err)
		}
		return socket.counters.DatagramsOut.Load()
	}
	if first, second := sentBySilence(), sentBySilence(); second != first {
		t.Errorf("%d more datagrams went out", second-first)
	}
}
