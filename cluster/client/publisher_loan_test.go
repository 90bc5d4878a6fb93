package client_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func TestAPublishThatReadsItsOwnAckStillHeedsItsContext(t *testing.T) {
	const trip = 10 * time.Millisecond
	overPath(t, trip, func(t *testing.T, _ *distantLeader, publisher *client.Publisher) {
		for range 3 {
			must(publisher.Publish(t.Context(), []byte("an order")))
		}
		began := time.Now()
		impatient, cancel := context.WithTimeout(t.Context(), trip/5)
		defer cancel()
		if _, err := publisher.Publish(impatient, []byte("an order")); !errors.Is(err, client.ErrOutcomeUnknown) {
			t.Errorf("Publish returned %v", err)
		}
		if took := time.Since(began); took != trip/5 {
			t.Errorf("Publish gave up after %v", took)
		}
		if err := publisher.Flush(t.Context()); err != nil || time.Since(began) != trip {
			t.Errorf("the abandoned message was settled after %v: %v", time.Since(began), err)
		}
	})
}

// Time is simulated, so an acknowledgement that is left without a reader even for a moment shows as a longer wait.
func TestEveryAckIsReadAtOnceHoweverCallersMix(t *testing.T) {
	const trip, callers = time.Millisecond, 2
	overPath(t, trip, func(t *testing.T, _ *distantLeader, publisher *client.Publisher) {
		must(publisher.Publish(t.Context(), []byte("an order")))
		var all sync.WaitGroup
		for caller := range uint64(callers) {
			all.Go(func() {
				random := rand.New(rand.NewPCG(1, caller))
				for range 500 {
					pauses := []time.Duration{0, 0, trip / 2, 3 * trip, 150 * trip}
					time.Sleep(pauses[random.IntN(len(pauses))])
					began := time.Now()
					if waits := random.IntN(4) > 0; waits {
						must(publisher.Publish(t.Context(), []byte("an order")))
					} else {
						must(must(publisher.PublishAsync(t.Context(), []byte("an order"))).Wait(t.Context()))
					}
					if took := time.Since(began); took != trip {
						t.Errorf("an acknowledgement took %v", took)
						return
					}
				}
			})
		}
		all.Wait()
	})
}
