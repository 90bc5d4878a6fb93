package monitor

import (
	"errors"
	"time"

	dto "github.com/prometheus/client_model/go"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
)

// Activity is a leader's running totals. The status page charts the difference between two of one epoch.
type Activity struct {
	Epoch    catalog.Index `json:"epoch"`
	Millis   int64         `json:"millis"`
	Messages float64       `json:"messages"`
	Bytes    float64       `json:"bytes"`
	Commits  uint64        `json:"commits"`
	Buckets  []Bucket      `json:"buckets"`
}

// Bucket counts the commits that took no longer than Seconds.
type Bucket struct {
	Seconds float64 `json:"seconds"`
	Commits uint64  `json:"commits"`
}

// Activity reads the meters of a leader, which alone commits.
func (m *Monitor) Activity(e *epoch.Epoch) (Activity, error) {
	var messages, bytes, latency dto.Metric
	meters := &m.Plane.Meters
	err := errors.Join(
		meters.CommittedMessages.Write(&messages),
		meters.CommittedBytes.Write(&bytes),
		meters.CommitTime.Write(&latency),
	)
	out := Activity{
		Epoch:    e.Number,
		Millis:   time.Now().UnixMilli(),
		Messages: messages.GetCounter().GetValue(),
		Bytes:    bytes.GetCounter().GetValue(),
		Commits:  latency.GetHistogram().GetSampleCount(),
	}
	for _, b := range latency.GetHistogram().GetBucket() {
		out.Buckets = append(out.Buckets, Bucket{Seconds: b.GetUpperBound(), Commits: b.GetCumulativeCount()})
	}
	return out, err
}
