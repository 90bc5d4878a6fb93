package client

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/replay"
)

// readyFeed always has a piece, as a connection does whose closing is still to come.
type readyFeed struct{ onNext func() }

func (f readyFeed) Next(time.Time) (replay.Piece, error) {
	f.onNext()
	return replay.Piece{Data: []byte("only the old site has this")}, nil
}

func (readyFeed) Close() {}

func TestAReaderTakesNothingMoreFromASiteThatItsClientHasLeft(t *testing.T) {
	t.Parallel()
	old := newStay(newSite("a", nil), inCharge)
	reads := 0
	leave := func() {
		reads++
		old.end()
	}
	feed := memberFeed{Feed: readyFeed{onNext: leave}, stay: old}
	for _, when := range []string{"during the read", "before the read"} {
		if piece, err := feed.Next(time.Time{}); !errors.Is(err, errMoved) || len(piece.Data) > 0 {
			t.Errorf("after leaving %s, it gets %q and %v", when, piece.Data, err)
		}
	}
	if reads != 1 {
		t.Errorf("the old site was read %d times, and may have moved the range to a day that only it has", reads)
	}
}

func TestAReaderStopsWaitingForASiteThatItsClientHasLeft(t *testing.T) {
	t.Parallel()
	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	c, err := New([]string{silent.Addr().String()}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	c.directory.here.routes.members = raftstate.Servers{{ID: "n1.x", Address: silent.Addr().String()}}
	r := &Reader{client: c, valid: c.directory.presentStay()}

	resumed := make(chan error, 1)
	go func() {
		_, err := r.resume(t.Context(), "n1.x", catalog.Cursor{}, false)
		resumed <- err
	}()
	unanswered, err := silent.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer unanswered.Close()
	r.valid.end()
	if err := <-resumed; !errors.Is(err, errMoved) {
		t.Errorf("it has waited until %v", err)
	}
}

func TestAPublisherTakesNoAcknowledgementFromASiteThatItsClientHasLeft(t *testing.T) {
	t.Parallel()
	p := &Publisher{stay: newStay(newSite("a", nil), inCharge), queue: []*flight{{count: 1}}, sent: 1}
	p.onAck = func(Position, int) { t.Fatal("the message was reported as stored") }
	p.stay.end()

	ack := wire.Ack{Count: 1}.Fields()
	if err := p.acknowledge(ack[:]); !errors.Is(err, errMoved) || len(p.queue) != 1 {
		t.Errorf("it gets %v, and has %d batches left to send again", err, len(p.queue))
	}
}
