package clustertest_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/client/resume"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// replayGate is a client's network, which holds up its requests for a replay until open is closed.
type replayGate struct {
	reached context.CancelFunc
	open    chan struct{}
}

func (g replayGate) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return gatedConn{Conn: conn, gate: g}, nil
}

type gatedConn struct {
	net.Conn
	gate replayGate
}

func (c gatedConn) Write(data []byte) (int, error) {
	if bytes.Contains(data, []byte(api.ReplayPath)) {
		c.gate.reached()
		<-c.gate.open
	}
	return c.Conn.Write(data)
}

func TestAConsumerWhosePrimaryDiesAsItOpensDoesNotEndWhereTheStandbyDoes(t *testing.T) {
	s := startSites(t, 1)
	atGate, reached := context.WithCancel(s.ctx)
	defer reached()
	gate := replayGate{reached: reached, open: make(chan struct{})}
	gated := s.NewClient(client.Options{Dialer: gate})
	var consumer *client.Consumer
	opened := make(chan error, 1)
	s.loseWhatIsWrittenBy(func() {
		s.publish(s.publisher(client.PublisherOptions{}), "a")
		go func() {
			var err error
			consumer, err = gated.Consume(s.ctx, ordersChannel, "risk", client.ConsumeOptions{})
			opened <- err
		}()
		<-atGate.Done()
	})
	close(gate.open)
	atStandby, err := gated.ReplayName(s.ctx, ordersChannel, client.ReplayOptions{})
	s.ok(err)
	atStandby.Close()

	select {
	case err := <-opened:
		t.Fatalf("the opening has ended without a primary: %v", err)
	case <-time.After(time.Second):
	}
	s.Primary().Restart()
	s.ok(<-opened)
	defer consumer.Close()
	s.wantNext(consumer, "a")
	s.wantEnd(consumer)
}

func TestAResumingProducerIsNotToldThatWhatAStandbyLacksWasNeverStored(t *testing.T) {
	s := startSites(t, 1)
	s.loseWhatIsWrittenBy(func() { s.publish(s.publisher(client.PublisherOptions{Name: "gateway"}), "a") })
	s.reader(client.ReplayOptions{}) // which waits until the client has turned to the standby

	stored := resume.NewReader(s.client, s.orders, "gateway", 0)
	defer stored.Close()
	briefly, cancel := context.WithTimeout(s.ctx, time.Second/2)
	defer cancel()
	if got, err := stored.Next(briefly); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("without a primary, the search gave %q, %v", got.Data, err)
	}
	s.Primary().Restart()
	s.wantNext(stored, "a")
}
