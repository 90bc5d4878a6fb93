package cursors_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func TestConsumersThatShareARequestGetTheirOwnAnswers(t *testing.T) {
	s := newStage(t, 1)
	const crowd, fenced = 20, 7
	s.publish(crowd, 8)
	consumers := make([]*client.Consumer, crowd)
	for i := range consumers {
		consumer, err := s.c.Consume(t.Context(), orders, fmt.Sprint(i), client.ConsumeOptions{})
		s.must(err)
		defer consumer.Close()
		consumers[i] = consumer
		for range i + 1 {
			_, err := consumer.Next(t.Context())
			s.must(err)
		}
	}
	successor, err := s.c.Consume(t.Context(), orders, fmt.Sprint(fenced), client.ConsumeOptions{})
	s.must(err)
	defer successor.Close()

	outcomes := make([]error, crowd)
	var committing sync.WaitGroup
	for i, consumer := range consumers {
		committing.Go(func() { outcomes[i] = consumer.Commit(t.Context()) })
	}
	committing.Wait()

	listed, err := s.c.Consumers(t.Context(), orders.Text)
	s.must(err)
	positions := map[string]client.Position{}
	for _, consumer := range listed {
		positions[consumer.Name] = consumer.Position
	}
	for i, outcome := range outcomes {
		want := client.Position(i + 1)
		if i == fenced {
			s.fails(outcome, client.ErrFenced)
			want = 0
		} else {
			s.must(outcome)
		}
		if got := positions[fmt.Sprint(i)]; got != want {
			t.Errorf("consumer %d is at %d, want %d", i, got, want)
		}
	}
}
