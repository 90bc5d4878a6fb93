package record

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/uri"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

const (
	// resumePatience is how long new publishers are kept waiting while the known ones are taken over.
	resumePatience = 5 * time.Second
	// shortestLife is the least time from the start of a recording that fails to that of its successor.
	shortestLife = time.Second
)

// inlet is a subscription for as long as this member has its socket. It gives each publisher's session a stream.
type inlet struct {
	recorder     *Recorder
	subscription *subscription
	channel      uri.Channel
	receiver     *udp.Receiver
	release      func() // gives the socket back
	yield        context.CancelFunc

	// Only the goroutine in run uses these.
	streams map[catalog.SessionID]*stream
	ended   chan *stream
	running sync.WaitGroup
}

func newInlet(s *subscription, channel uri.Channel) *inlet {
	return &inlet{
		recorder: s.recorder, subscription: s, channel: channel,
		streams: map[catalog.SessionID]*stream{}, ended: make(chan *stream),
	}
}

// isEveryones reports whether every member can bind the endpoint, so that having it says nothing about where the
// publishers send.
func (in *inlet) isEveryones() bool {
	address, err := netip.ParseAddr(in.channel.Endpoint.Host)
	return !in.subscription.isDynamic() && err == nil && address.IsUnspecified()
}

// run receives until ctx ends, or the subscription is another member's.
func (in *inlet) run(ctx context.Context) {
	s := in.recorder.service
	if in.subscription.isDynamic() {
		// While nobody leads, this member's status messages keep the publishers from moving on without it.
		ctx, in.yield = s.Leadership.WhileLedBy(ctx, s.Self.ID())
	} else {
		ctx, in.yield = context.WithCancel(ctx)
	}
	defer in.release()
	defer in.receiver.Close()
	defer in.running.Wait()
	defer in.yield()

	applied := s.Leadership.Applied.Next()
	in.follow(ctx)
	var resuming []<-chan struct{}
	for _, st := range in.streams {
		resuming = append(resuming, st.resumed)
	}
	offered := make(chan *udp.Image)
	in.running.Go(func() { in.accept(ctx, resuming, offered) })

	for {
		select {
		case <-applied:
			applied = s.Leadership.Applied.Next()
			in.follow(ctx)
		case image := <-offered:
			in.admit(ctx, image)
		case st := <-in.ended:
			delete(in.streams, st.session)
			in.follow(ctx)
		case asker := <-in.subscription.asks:
			asker <- nil
		case <-ctx.Done():
			return
		}
	}
}

// accept passes on new sessions. It lets the known ones resume first, since a stock publisher that is asked for a
// SETUP by a receiver that it knows stands still for 5 s.
func (in *inlet) accept(ctx context.Context, resuming []<-chan struct{}, offered chan<- *udp.Image) {
	patience, cancel := context.WithTimeout(ctx, resumePatience)
	defer cancel()
	for _, resumed := range resuming {
		select {
		case <-resumed:
		case <-patience.Done():
		}
	}
	for {
		image, err := in.receiver.Accept(ctx)
		if err != nil {
			in.yield()
			return
		}
		select {
		case offered <- image:
		case <-ctx.Done():
			return
		}
	}
}

// follow takes over the subscription's recordings that have no stream here, and ends the streams whose recordings
// have stopped.
func (in *inlet) follow(ctx context.Context) {
	c := in.recorder.service.Store.Applied()
	for r := range c.Recordings.Received(in.subscription.entry.ID) {
		if in.streams[r.Aeron.Session] == nil && !isOver(r) {
			st := newStream(in, r.Aeron.Session, r.Aeron.Geometry)
			st.recording = r.ID
			st.source, _ = netip.ParseAddrPort(r.Aeron.Source) // without one, the first sender that is heard counts
			in.start(ctx, st)
		}
	}
	for _, st := range in.streams {
		st.checkCatalog()
	}
}

func (in *inlet) admit(ctx context.Context, image *udp.Image) {
	session := image.Stream().SessionID
	if in.streams[session] != nil {
		// Its stream is between two images, or ending. In that case the session is offered again.
		in.running.Go(func() {
			wait.Sleep(ctx, retryEvery)
			image.Close()
		})
		return
	}
	st := newStream(in, session, image.Geometry())
	st.image, st.source = image, image.Source()
	in.start(ctx, st)
}

func (in *inlet) start(ctx context.Context, st *stream) {
	in.streams[st.session] = st
	streaming, cancel := context.WithCancel(ctx)
	st.cancel = cancel
	in.running.Go(func() {
		defer cancel()
		st.run(streaming)
		if st.failed {
			// A publisher that keeps running away must not fill the catalog with recordings.
			wait.Sleep(ctx, time.Until(st.began.Add(shortestLife)))
		}
		select {
		case in.ended <- st:
		case <-ctx.Done():
		}
	})
}
