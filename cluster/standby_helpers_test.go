package cluster_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/clustertest"
)

// site is one cluster of a pair, with a client that lists only that one.
type site struct {
	*orders
}

func newSite(t *testing.T, options clustertest.Options) site {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	options.SegmentSize = 64 << 10
	o := &orders{t: t, ctx: ctx, cluster: clustertest.Start(t, options)}
	o.client = o.cluster.Client()
	o.cluster.WaitHealthy()
	return site{o}
}

// newPair returns a primary with an active channel "orders", and its standby.
func newPair(t *testing.T, members int, delay time.Duration) (primary, standby site) {
	primary, standby = newSite(t, clustertest.Options{Members: members}), newSite(t, clustertest.Options{Members: members})
	primary.days = []client.RecordingID{primary.start("orders").ID}
	standby.follow(primary, delay)
	return primary, standby
}

func (s site) start(channel string) client.Recording {
	s.t.Helper()
	return s.change(s.client.Start(s.ctx, channel, 1, client.StartOptions{}))
}

func (s site) follow(source site, delay time.Duration) {
	s.t.Helper()
	_, err := s.client.StartStandby(s.ctx, client.StandbyOptions{Source: source.cluster.Addresses(), Delay: &delay})
	s.ok(err)
}

func (s site) part() client.Site {
	s.t.Helper()
	part, err := s.client.Site(s.ctx)
	s.ok(err)
	return part
}

func (s site) awaitState(state client.StandbyState) {
	s.t.Helper()
	s.await(fmt.Sprint("the standby to be ", state), func() bool { return s.part().State == state })
}

// fill adds messages of 4 KiB, sixteen to a segment and three to a batch.
func (s site) fill(id client.RecordingID, count int) error {
	publisher, err := s.client.Publisher(s.ctx, id, client.PublisherOptions{Name: "filler"})
	if err != nil {
		return err
	}
	for i := range count {
		message := fmt.Appendf(nil, "%4000d", time.Now().UnixNano())
		if _, err := publisher.PublishAsync(s.ctx, message); err != nil {
			break
		}
		if i%3 == 2 {
			_ = publisher.Flush(s.ctx) // Close gives the same error
		}
	}
	return publisher.Close(s.ctx)
}

// killAll is the loss of the site.
func (s site) killAll() {
	for _, member := range s.cluster.Members() {
		member.Kill()
	}
}

func (s site) restartAll() {
	for _, member := range s.cluster.Members() {
		member.Restart()
	}
}

// contents says all that two sites must agree on. Messages are read from one member, or from any if that is empty.
func (s site) contents(member string) (string, error) {
	var out strings.Builder
	recordings, err := s.client.List(s.ctx, client.Filter{})
	if err != nil {
		return "", err
	}
	for _, r := range recordings {
		messages, err := s.digest(r.ID, member)
		if err != nil {
			return "", fmt.Errorf("recording %d: %w", r.ID, err)
		}
		// These are each site's own.
		r.Bytes, r.LocalFrom, r.ColdBytes, r.DetachedFrom, r.Detached, r.Leases, r.PossibleLosses = 0, 0, 0, 0, nil, nil, nil
		described, _ := json.Marshal(r)
		fmt.Fprintf(&out, "%s %s\n", described, messages)
	}
	consumers, err := s.client.Consumers(s.ctx, "")
	for _, k := range consumers {
		fmt.Fprintln(&out, k.Name, k.Channel, k.Position, k.Span, k.Committed.UnixNano(), k.Holding)
	}
	return out.String(), err
}

// digest sums up each message of a recording with its time, its producer and the cursor after it.
func (s site) digest(id client.RecordingID, member string) (string, error) {
	reader, err := s.client.Replay(s.ctx, id, client.ReplayOptions{Member: member})
	if err != nil {
		return "", err
	}
	defer reader.Close()
	sum, count := sha256.New(), 0
	for message, err := range reader.Messages(s.ctx) {
		if err != nil {
			return "", err
		}
		count++
		fmt.Fprintln(sum, reader.Cursor(), message.Time.UnixNano(), message.Producer, message.Sequence, string(message.Data))
	}
	return fmt.Sprintf("%d messages %.6x", count, sum.Sum(nil)), nil
}

// awaitEqual waits until every member of a standby has what its source has.
func (s site) awaitEqual(source site) {
	s.t.Helper()
	for _, member := range s.cluster.Members() {
		for deadline := time.Now().Add(time.Minute); ; {
			want, sourceErr := source.contents("")
			got, err := s.contents(member.Name())
			if sourceErr == nil && err == nil && got == want {
				break
			}
			if time.Now().After(deadline) {
				part, _ := json.Marshal(s.part())
				s.t.Fatalf("%s of the standby has (%v)\n%s\nand its source (%v)\n%s\n%s", member, err, got, sourceErr, want, part)
			}
			time.Sleep(20 * time.Millisecond)
		}
	}
}
