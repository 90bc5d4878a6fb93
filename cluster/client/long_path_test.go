package client_test

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// distantLeader acknowledges each batch one trip after it was sent. It needs no socket, so it runs on simulated time.
type distantLeader struct {
	dialled chan net.Conn
	trip    atomic.Int64 // a time.Duration

	client *client.Client

	batches, inFlight, mostInFlight atomic.Int64
}

func (l *distantLeader) Dial(context.Context, string) (net.Conn, error) {
	near, far := net.Pipe()
	l.dialled <- far
	return near, nil
}

func (l *distantLeader) Accept() (net.Conn, error) {
	if conn, open := <-l.dialled; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l *distantLeader) Close() error   { close(l.dialled); return nil }
func (l *distantLeader) Addr() net.Addr { return &net.TCPAddr{} }

func (l *distantLeader) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == api.HelloPath {
		members := raftstate.Servers{{ID: "n1.a", Address: r.Host}}
		_ = json.NewEncoder(w).Encode(api.Hello{Cluster: "c", Member: "n1.a", Term: 1, Leader: "n1.a", Members: members})
		return
	}
	conn := must(transport.Upgrade(w, r))
	defer conn.Close()
	must(wire.Accept[wire.PublishOpen](conn))
	_ = wire.Send(conn, wire.Opened, wire.PublishOpened{MaxMessageSize: maxMessageSize, BatchSize: wire.BatchSize})
	previous := make(chan struct{})
	close(previous)
	for {
		_, payload, err := conn.Read()
		if err != nil {
			return
		}
		h := batch.Batch(payload).Header()
		l.batches.Add(1)
		l.mostInFlight.Store(max(l.mostInFlight.Load(), l.inFlight.Add(1)))
		before, sent := previous, make(chan struct{})
		previous = sent
		time.AfterFunc(time.Duration(l.trip.Load()), func() {
			<-before
			l.inFlight.Add(-1)
			fields := wire.Ack{Sequence: h.Sequence, Position: batch.Position(h.Sequence), Count: h.Count}.Fields()
			_ = conn.Post(wire.Acked, fields[:]) // the publisher would miss it
			close(sent)
		})
	}
}

// overPath runs a test with a publisher whose batches take a trip to be acknowledged.
func overPath(t *testing.T, trip time.Duration, test func(*testing.T, *distantLeader, *client.Publisher)) {
	synctest.Test(t, func(t *testing.T) {
		leader := &distantLeader{dialled: make(chan net.Conn)}
		leader.trip.Store(int64(trip))
		identity := func() transport.Identity { return transport.Identity{Cluster: "c", Member: "n1.a"} }
		server := &http.Server{Handler: transport.Guard(identity, leader)}
		go func() { _ = server.Serve(leader) }() // it ends when the server is closed
		defer server.Close()
		c := must(client.New([]string{"127.0.0.1:1"}, client.Options{Dialer: leader}))
		defer c.Close()
		leader.client = c
		publisher := must(c.Publisher(t.Context(), 1, client.PublisherOptions{}))
		defer publisher.Close(t.Context())
		test(t, leader, publisher)
	})
}

// publishEvery returns the times that count messages took, shortest first.
func publishEvery(t *testing.T, p *client.Publisher, gap time.Duration, count, size int) []time.Duration {
	took := make([]time.Duration, count)
	var waiting sync.WaitGroup
	for i := range took {
		began := time.Now()
		receipt := must(p.PublishAsync(t.Context(), make([]byte, size)))
		waiting.Go(func() {
			must(receipt.Wait(t.Context()))
			took[i] = time.Since(began)
		})
		time.Sleep(gap)
	}
	waiting.Wait()
	slices.Sort(took)
	return took
}

func TestALongPathTakesAboutOneTrip(t *testing.T) {
	const trip = 100 * time.Millisecond
	for name, load := range map[string]struct {
		gap   time.Duration
		count int
	}{
		"200 a second":               {5 * time.Millisecond, 200},
		"5,000 a second":             {200 * time.Microsecond, 2000},
		"one burst, as of an upload": {0, 100},
	} {
		t.Run(name, func(t *testing.T) {
			overPath(t, trip, func(t *testing.T, _ *distantLeader, p *client.Publisher) {
				first := publishEvery(t, p, load.gap, load.count, 100)
				if median := first[load.count/2]; median > trip*105/100 {
					t.Errorf("on a new connection the median is %v", median)
				}
				later := publishEvery(t, p, load.gap, load.count, 100)
				if longest := later[load.count-1]; longest > trip*105/100 {
					t.Errorf("on a known path a message took %v", longest)
				}
			})
		})
	}
}

func TestABusyPathGetsFewBatches(t *testing.T) {
	overPath(t, 200*time.Microsecond, func(t *testing.T, leader *distantLeader, p *client.Publisher) {
		publishEvery(t, p, 20*time.Microsecond, 1, 100)
		publishEvery(t, p, 20*time.Microsecond, 100, 100)
		leader.trip.Store(int64(20 * time.Millisecond))
		publishEvery(t, p, 100*time.Microsecond, 1000, 100)
		if most := leader.mostInFlight.Load(); most != 2 {
			t.Errorf("%d batches were in flight, want 2", most)
		}
	})
}

func TestALongPathHoldsNoMoreBatchesThanMembersRemember(t *testing.T) {
	overPath(t, 100*time.Millisecond, func(t *testing.T, leader *distantLeader, p *client.Publisher) {
		publishEvery(t, p, 0, 1, 100)
		var loads sync.WaitGroup
		loads.Go(func() { publishEvery(t, p, time.Millisecond, 300, 100) })
		time.Sleep(150 * time.Millisecond)
		publishEvery(t, p, 0, 100, wire.BatchSize/2)
		loads.Wait()
		if most := leader.mostInFlight.Load(); most <= wire.Window/2 || most >= wire.Window {
			t.Errorf("%d batches were in flight, want over half of %d and under all", most, wire.Window)
		}
	})
}

func TestABurstInACrowdIsOneBatch(t *testing.T) {
	const trip = 10 * time.Millisecond
	overPath(t, trip, func(t *testing.T, leader *distantLeader, p *client.Publisher) {
		ctx := t.Context()
		var others []*client.Publisher
		for range 40 {
			other := must(leader.client.Publisher(ctx, 1, client.PublisherOptions{}))
			defer other.Close(ctx)
			others = append(others, other)
		}
		// measure returns the batches and the time that work takes, while so many others wait.
		measure := func(waiting int, work func()) (int64, time.Duration) {
			time.Sleep(2 * trip)
			for _, other := range others[:waiting] {
				must(other.PublishAsync(ctx, nil))
			}
			time.Sleep(trip / 5)
			before, began := leader.batches.Load(), time.Now()
			work()
			return leader.batches.Load() - before, time.Since(began)
		}
		burst := func() (last client.Receipt) {
			for range 100 {
				last = must(p.PublishAsync(ctx, nil))
			}
			return last
		}

		if batches, took := measure(40, func() { must(burst().Wait(ctx)) }); batches != 1 || took > trip*105/100 {
			t.Errorf("a burst took %d batches and %v", batches, took)
		}
		if batches, took := measure(40, func() { burst(); must(0, p.Flush(ctx)) }); batches != 1 || took != trip {
			t.Errorf("a flushed burst took %d batches and %v", batches, took)
		}
		if _, took := measure(40, func() { must(p.Publish(ctx, nil)) }); took != trip {
			t.Errorf("a Publish took %v", took)
		}
		if _, took := measure(10, func() { must(must(p.PublishAsync(ctx, nil)).Wait(ctx)) }); took != trip {
			t.Errorf("once the crowd had gone a message took %v", took)
		}
	})
}
