package udp

import (
	"bytes"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

// dialled returns a unicast sender, and the peer that plays its receiver.
func dialled(t *testing.T, config SenderConfig) (*Sender, *script) {
	socket := listen(t)
	subscriber := scriptFor(t, socket)
	config.Stream, config.Geometry, config.Destination = stream, small, subscriber.address()
	return must(socket.Send(config)), subscriber
}

func TestOnlySetupsGoOutUntilAPlausibleStatus(t *testing.T) {
	t.Parallel()
	sender, subscriber := dialled(t, SenderConfig{Timeout: patience})
	check(t, sender.Offer([]byte("secret")))
	guessed := small
	guessed.InitialTermID++
	subscriber.send(status(guessed, 0, 1<<20), nak(small, 0, 64))
	scriptFor(t, sender.socket).send(status(small, 0, 1<<20))
	for range 4 {
		if got := subscriber.await(anything); !bytes.Equal(got, setup(small, 0)) {
			t.Fatalf("got %x", got)
		}
	}
	subscriber.send(status(small, 0, 1<<20))
	if got := frame.Frame(subscriber.next(frame.TypeData)); string(got.Payload()) != "secret" {
		t.Errorf("got %x", got)
	}
}

func TestASenderSaysWhyItEnded(t *testing.T) {
	t.Parallel()
	unanswered, _ := dialled(t, SenderConfig{Timeout: beat})
	if err := unanswered.Finish(bounded(t)); !errors.Is(err, ErrNoReceiver) {
		t.Errorf("got %v", err)
	}
	deserted, subscriber := dialled(t, SenderConfig{Timeout: 5 * beat})
	subscriber.send(status(small, 0, 0))
	<-deserted.Done()
	if err := deserted.Offer(nil); !errors.Is(err, ErrReceiverGone) {
		t.Errorf("got %v", err)
	}
	rejected, subscriber := dialled(t, SenderConfig{})
	subscriber.send(frame.Error{Stream: stream, Text: []byte("no\x1b")}.Append(nil))
	if err := rejected.Err(); err == nil || !strings.Contains(err.Error(), `"no\x1b"`) {
		t.Errorf("got %v", err)
	}
}

func TestASenderRefusesWhatCannotBeSent(t *testing.T) {
	t.Parallel()
	sender, _ := dialled(t, SenderConfig{})
	if err := sender.Offer(make([]byte, 8<<10+1)); !errors.Is(err, fault.TooLarge) {
		t.Errorf("got %v", err)
	}
	if _, err := sender.socket.Send(sender.config); !errors.Is(err, fault.Conflict) {
		t.Errorf("got %v", err)
	}
}

func TestFramesStayWithinTheWindowAndAPadCountsAsItsHeader(t *testing.T) {
	t.Parallel()
	const start = 64<<10 - 4096
	sender, subscriber := dialled(t, SenderConfig{Start: start})
	check(t, sender.Offer(make([]byte, 32)))
	check(t, sender.Offer(make([]byte, 5000)))
	subscriber.send(status(small, start, 96))
	if got := subscriber.next(frame.TypeData); len(got) != 96 || frame.Frame(got[64:]).Length() != 4096-64 {
		t.Errorf("got %x", got)
	}
	if got := subscriber.await(anything); !bytes.Equal(got, heartbeat(small, 64<<10, 0)) {
		t.Errorf("with the window closed came %x", got)
	}
	subscriber.send(status(small, 64<<10, 8192))
	for _, want := range []frame.Flags{frame.First, 0, 0, frame.Last} {
		if got := frame.Frame(subscriber.next(frame.TypeData)); got.Flags() != want {
			t.Errorf("got flags %x, want %x", got.Flags(), want)
		}
	}
}

func TestANakIsAnsweredFromItsOffsetAndItsRepeatsAreIgnored(t *testing.T) {
	t.Parallel()
	sender, subscriber := dialled(t, SenderConfig{})
	run := slices.Concat(data(small, 0, 64), data(small, 64, 64), data(small, 128, 64))
	check(t, sender.Write(bounded(t), run))
	subscriber.send(status(small, 0, 4096))
	subscriber.next(frame.TypeData)

	resent := &sender.socket.counters.ResentBytes
	now := time.Now()
	askAt := func(position frame.Position, after time.Duration) uint64 {
		sender.mu.Lock()
		defer sender.mu.Unlock()
		sender.onNak(frame.DecodeNak(nak(small, position, 128)), route{remote: subscriber.address()}, now.Add(after))
		return resent.Swap(0)
	}
	got := []uint64{askAt(32, 0), askAt(192, 0), askAt(64, 0), askAt(64, 0)}
	got = append(got, askAt(128, resendInterval-1), askAt(128, resendInterval))
	if want := []uint64{0, 0, 128, 0, 0, 64}; !slices.Equal(got, want) {
		t.Errorf("resent %v bytes, want %v", got, want)
	}
	if got := subscriber.next(frame.TypeData); !bytes.Equal(got, run[64:]) {
		t.Errorf("got %x", got)
	}
}

func TestAReceiverThatMergesMayBeAheadAndSeesNoEnd(t *testing.T) {
	t.Parallel()
	sender, subscriber := dialled(t, SenderConfig{NoEndOfStream: true, Linger: patience})
	check(t, sender.Offer(nil))
	finished := publish(t, sender, nil)
	subscriber.send(status(small, 0, 4096))
	subscriber.await(exactly(heartbeat(small, 32, 0)))
	subscriber.send(nak(small, 1<<20, 64), status(small, 1<<20, 4096))
	check(t, <-finished)
}

func TestASenderLingersAndNoLonger(t *testing.T) {
	t.Parallel()
	sender, subscriber := dialled(t, SenderConfig{Linger: 3 * beat, Timeout: patience})
	subscriber.send(status(small, 0, 4096))
	check(t, sender.Finish(bounded(t)))
	for range 2 {
		subscriber.await(exactly(heartbeat(small, 0, frame.EndOfStream)))
	}
}

func TestWhatIsKeptForAReceiverIsBounded(t *testing.T) {
	t.Parallel()
	sender, subscriber := dialled(t, SenderConfig{Timeout: patience})
	subscriber.send(status(small, 0, 1<<30))
	for message := make([]byte, 8<<10); sender.Offer(message) == nil; {
		if sender.Position() > maxInFlight+defaultQueue+16<<10 {
			t.Fatalf("%d bytes are kept", sender.Position())
		}
	}
}

func TestAMeasurementIsEchoed(t *testing.T) {
	t.Parallel()
	_, subscriber := dialled(t, SenderConfig{})
	asked := frame.RTT{Flags: frame.WantsEcho, Stream: stream, Timestamp: 5, Delay: 6, ReceiverID: 1}
	subscriber.send(status(small, 0, 0), asked.Append(nil))
	want := frame.RTT{Stream: stream, Timestamp: 5, ReceiverID: 1}
	if got := frame.DecodeRTT(subscriber.next(frame.TypeRTT)); got != want {
		t.Errorf("got %+v", got)
	}
}

func TestADynamicDestinationGetsDataOnlyOnceItHasShownThatItWantsIt(t *testing.T) {
	t.Parallel()
	socket := listen(t)
	subscriber, banned := scriptFor(t, socket), scriptFor(t, socket)
	sender := must(socket.Send(SenderConfig{
		Stream: stream, Geometry: small, Mode: Dynamic, BestEffort: true, Queue: 4096,
		Admit: func(address netip.AddrPort) bool { return address != banned.address() },
	}))
	call := frame.Status{Flags: frame.SendSetup}.Append(nil)
	banned.send(call, status(small, 0, 4096))
	subscriber.send(call)
	check(t, sender.Offer([]byte("unheard")))
	if got := frame.DecodeSetup(subscriber.next(frame.TypeSetup)); got.Flags != frame.Group || got.Position() != 0 {
		t.Errorf("got %+v", got)
	}
	sender.mu.Lock()
	hasTimer := sender.pulse.timer != nil
	sender.mu.Unlock()
	if sent := socket.counters.DatagramsOut.Load(); sent != 1 || hasTimer {
		t.Errorf("%d datagrams went out, or a timer runs", sent)
	}

	subscriber.send(status(small, 0, 64))
	check(t, sender.Offer([]byte("heard")))
	if got := frame.Frame(subscriber.next(frame.TypeData)); string(got.Payload()) != "heard" {
		t.Errorf("got %q", got.Payload())
	}
	for range 10 {
		check(t, sender.Offer(make([]byte, 1000)))
	}
	if sender.HasReceivers() || sender.Err() != nil {
		t.Errorf("a receiver that fell behind is kept, or the sender ended with %v", sender.Err())
	}
}
