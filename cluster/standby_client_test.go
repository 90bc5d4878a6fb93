package cluster_test

import (
	"errors"
	"fmt"
	"io"
	"net/http/httptrace"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// clientOfBoth lists the members of two sites.
func clientOfBoth(t *testing.T, a, b site) *client.Client {
	c, err := client.New(append(a.cluster.Addresses(), b.cluster.Addresses()...), client.Options{Timeout: time.Minute})
	a.ok(err)
	t.Cleanup(c.Close)
	return c
}

// consumeThrough opens a consumer, and reads so many messages.
func (s site) consumeThrough(c *client.Client, channel, name string, count int) *client.Consumer {
	s.t.Helper()
	consumer, err := c.Consume(s.ctx, client.Name{Text: channel}, name, client.ConsumeOptions{Follow: true})
	s.ok(err)
	s.t.Cleanup(consumer.Close)
	for range count {
		_, err := consumer.Next(s.ctx)
		s.ok(err)
	}
	return consumer
}

func TestAConsumerWhoseOpeningWasLostIsToldThatAndWhatElseIs(t *testing.T) {
	t.Parallel()
	old, standby := newPair(t, 1, time.Hour)
	ctx, both := old.ctx, clientOfBoth(t, old, standby)
	old.write(2)
	standby.awaitEqual(old)
	standby.killAll()
	old.write(1)
	old.ok(old.fill(old.start("trades").ID, 1))
	within := old.consumeThrough(both, "orders", "within", 2)
	beyond := old.consumeThrough(both, "orders", "beyond", 3)
	ofLostChannel := old.consumeThrough(both, "trades", "trader", 1)
	old.killAll()
	standby.restartAll()
	_, err := standby.client.ForcePromote(ctx)
	standby.ok(err)

	for consumer, want := range map[*client.Consumer]string{within: "none", beyond: "2", ofLostChannel: "0"} {
		committing := consumer.Commit(ctx)
		_, reading := consumer.Next(ctx)
		for _, err := range []error{committing, reading} {
			standby.refuses("a lost opening", err, client.ErrFenced, "lost with the old site")
			lostFrom := "none"
			if loss, _ := errors.AsType[*client.Error](err); errors.Is(err, client.ErrLost) {
				lostFrom = fmt.Sprint(uint64(*loss.Position))
			}
			standby.want("where the loss begins", lostFrom, want)
		}
	}

	again := standby.consumeThrough(both, "orders", "within", 1)
	standby.consumeThrough(both, "orders", "within", 0)
	standby.refuses("a later opening", again.Commit(ctx), client.ErrFenced, "opened by another process")
}

// emptyState calls a function when it is read.
type emptyState func()

func (read emptyState) Read([]byte) (int, error) {
	read()
	return 0, io.EOF
}

func TestASaveFailsIfAForcedPromotionLosesItsSeal(t *testing.T) {
	t.Parallel()
	old, standby := newPair(t, 1, time.Hour)
	both := clientOfBoth(t, old, standby)
	old.write(2)
	var written atomic.Bool
	state := emptyState(func() {
		standby.awaitEqual(old)
		standby.killAll()
		written.Store(true)
	})
	// The first request after the state is the stop, by when the old site has acknowledged the seal.
	ctx := httptrace.WithClientTrace(old.ctx, &httptrace.ClientTrace{GetConn: func(string) {
		if !written.Swap(false) {
			return
		}
		old.killAll()
		standby.restartAll()
		_, err := standby.client.ForcePromote(standby.ctx)
		standby.ok(err)
	}})
	_, err := both.SaveSnapshot(ctx, old.today(), "book", client.Cursor{Position: 2}, state)
	standby.refuses("the save", err, client.ErrLost, "save it again")
}
