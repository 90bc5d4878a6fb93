package client

import (
	"testing"
	"time"
)

func TestWhenABatchThatIsNotFullFollows(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		pipeline pipeline
		wait     time.Duration
		spaced   bool
	}{
		"short path":          {pipeline{2, ms / 10, 0, ms / 5}, 0, false},
		"short path, stalled": {pipeline{2, 20 * ms, 19 * ms, ms / 5}, 0, false},
		"long path, due":      {pipeline{10, 50 * ms, 5 * ms, 96 * ms}, 0, true},
		"long path, not yet":  {pipeline{10, 50 * ms, ms, 96 * ms}, 3 * ms, true},
		"long path, late":     {pipeline{28, 120 * ms, 4 * ms, 96 * ms}, 0, true},
		"long path, queued":   {pipeline{10, 150 * ms, 5 * ms, 96 * ms}, 0, false},
		"long path, full":     {pipeline{spacedBatches, 50 * ms, 5 * ms, 96 * ms}, 0, false},
		"middling path":       {pipeline{2, ms, 0, 5 * ms}, minSpacing, true},
		"unknown path":        {pipeline{2, 0, 0, 0}, minSpacing, true},
		"unknown path, later": {pipeline{12, 41 * ms, ms, 0}, 9 * ms, true},
	} {
		if wait, spaced := c.pipeline.nextBatchIn(); wait != c.wait || spaced != c.spaced {
			t.Errorf("%s: got %v, %t; want %v, %t", name, wait, spaced, c.wait, c.spaced)
		}
	}
}
