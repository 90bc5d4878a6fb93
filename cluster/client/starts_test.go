package client_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/clustertest"
)

func TestAStartThatGivesUpBeforeItsTurnHasNoEffect(t *testing.T) {
	c := clustertest.Start(t, clustertest.Options{Members: 1}).Client()
	release := c.HoldStarts()
	hurried, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := c.Start(hurried, "late", 1, client.StartOptions{})
	if !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, client.ErrOutcomeUnknown) {
		t.Errorf("got %v", err)
	}
	release()
	if first, err := c.Start(t.Context(), "orders", 1, client.StartOptions{}); err != nil || first.ID != 1 {
		t.Errorf("the next start gave recording %d and %v", first.ID, err)
	}
}
