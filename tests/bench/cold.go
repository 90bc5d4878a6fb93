package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// The columns of the cold suite, besides ours.
const bare, withOneGB = "bare libraries", "with 1 GB"

const (
	coldReaders = 20
	coldStep    = 1e9
)

var coldSuite = suite{columns: []string{ours, bare, withOneGB}, rounds: 3, trials: []trial{{
	// Without backups of its own, the cluster makes no request while a seek's are counted.
	sides:   []side{coldSide(ours, "--backup-every", "24h", "--backup-rate", "0", "--local-age", "1ms")},
	measure: on(coldHistory), filling: 15 * time.Minute, rows: []row{
		{ID: "cold-replay", Title: "Cold replay", Unit: "MB/s", Targets: []target{{bare, atLeast, 0.7}}},
		{ID: "cold-seek", Title: "First message from a cold position", Unit: "requests",
			Targets: []target{{Goal: atMost, Bound: 3}}},
		{ID: "cold-seek-time", Title: "First message from a cold time", Unit: "requests",
			Targets: []target{{Goal: atMost, Bound: 3}}},
		{ID: "cold-memory", Title: "A member's memory with 20 cold readers", Unit: "MiB",
			Targets: []target{{Goal: atMost, Bound: 128}}},
		{ID: "cold-replace", Title: "Replacing a member, with 10 GB cold", Unit: "ms",
			Targets: []target{{withOneGB, atMost, 2}}},
		{ID: "cold-restore", Title: "Restoring, with 10 GB cold", Unit: "ms", Targets: []target{{withOneGB, atMost, 2}}},
	},
}}}

// coldSide is a cluster with a cold store of its own, and more flags for its members.
func coldSide(name string, flags ...string) side {
	return side{name, func(g *group) system {
		store := "file://" + filepath.Join(g.data, "cold")
		if g.bench.store != "" {
			store = fmt.Sprintf("%s/bench-%016x", strings.TrimSuffix(g.bench.store, "/"), rand.Uint64())
		}
		return &tapedeck{group: g, flags: append([]string{"--cold-store", store}, flags...)}
	}}
}

// coldCluster is a cluster of a coldSide, with a recording of orders.
type coldCluster struct {
	*tapedeck
	orders [][]byte // message n is the one at n modulo their number
	id     string   // the cluster's
}

func (c *coldCluster) store() string { return c.flags[1] }

// newOrders returns more than a frame of an object holds, so that they compress about as real ones do.
func newOrders() (orders [][]byte) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 1 << 16 {
		order := fmt.Sprintf(`{"id":%d,"side":%q,"price":"%.2f","amount":"%.8f","at":%d}`, 1e15+i*7,
			[]string{"buy", "sell"}[random.IntN(2)], 60000+100*random.NormFloat64(), random.ExpFloat64(), 1e15+i*997)
		orders = append(orders, fmt.Appendf(nil, "%-*.*s", small, small, order))
	}
	return orders
}

func coldHistory(ctx context.Context, s *sample, t *tapedeck) error {
	if err := t.reset(ctx, small); err != nil {
		return err
	}
	status, err := t.await(ctx, healthy)
	if err != nil {
		return err
	}
	c := &coldCluster{tapedeck: t, orders: newOrders(), id: string(status.ClusterID)}
	if err := c.fill(ctx, s.messages(coldStep, small)); err != nil {
		return err
	}
	err = s.repeat(func() error {
		return errors.Join(c.timeReplays(ctx, s), c.countSeeks(ctx, s), c.timeRebuilds(ctx, s, withOneGB),
			c.weighReaders(ctx, s))
	})
	if err != nil || !s.wants("cold-replace", "cold-restore") {
		return err
	}
	for range 9 {
		if err := c.fill(ctx, s.messages(coldStep, small)); err != nil {
			return err
		}
	}
	return s.repeat(func() error { return c.timeRebuilds(ctx, s, ours) })
}

// fill adds so many messages, and returns once only the cold store has them.
func (c *coldCluster) fill(ctx context.Context, count int64) error {
	p, err := c.client.Publisher(ctx, c.recording, client.PublisherOptions{})
	if err != nil {
		return err
	}
	for end := c.sent + count; c.sent < end && err == nil; c.sent++ {
		_, err = p.PublishAsync(ctx, c.orders[c.sent%int64(len(c.orders))])
	}
	if err := errors.Join(err, p.Close(ctx)); err != nil {
		return err
	}
	if _, err := c.client.Backup(ctx, nil); err != nil {
		return err
	}
	return poll(ctx, pollEvery, func() error {
		r, err := c.client.Describe(ctx, c.recording)
		if err == nil && int64(r.LocalFrom) != c.sent {
			return fmt.Errorf("the members' files begin at %d of %d", r.LocalFrom, c.sent)
		}
		return err
	})
}

// read checks so many messages from a position on, and returns the time of the last.
func (c *coldCluster) read(
	ctx context.Context, through *client.Client, member string, from, count int64,
) (last time.Time, err error) {
	options := client.ReplayOptions{From: &client.Cursor{Position: client.Position(from)}, Member: member}
	options.Length = new(uint64(count))
	reader, err := through.Replay(ctx, c.recording, options)
	if err != nil {
		return last, err
	}
	defer reader.Close()
	for n := from; n < from+count; n++ {
		message, err := reader.Next(ctx)
		if err != nil || string(message.Data) != string(c.orders[n%int64(len(c.orders))]) {
			return last, errors.Join(fmt.Errorf("message %d of the replay is not the one that was sent", n), err)
		}
		last = message.Time
	}
	return last, nil
}

func (c *coldCluster) timeReplays(ctx context.Context, s *sample) error {
	if !s.wants("cold-replay") {
		return nil
	}
	began := time.Now()
	if _, err := c.read(ctx, c.client, "", 0, c.sent); err != nil {
		return err
	}
	s.put("cold-replay", megabytesPerSecond(c.sent, small, time.Since(began)))
	took, err := fetchBare(ctx, fmt.Sprintf("%s/%s/objects/%d", c.store(), c.id, c.recording), c.sent)
	if err == nil {
		s.putAs(bare, "cold-replay", megabytesPerSecond(c.sent, small, took))
	}
	return err
}

// countSeeks counts the requests of all members. Each seek is in an object that none has looked into lately.
func (c *coldCluster) countSeeks(ctx context.Context, s *sample) error {
	share := c.sent / int64(2*s.rounds)
	position := int64(2*s.round)*share + share/2
	var stamped time.Time
	byPosition, err := c.countRequests(ctx, func() (err error) {
		stamped, err = c.read(ctx, c.client, "", position, 1)
		return err
	})
	if err != nil {
		return err
	}
	s.put("cold-seek", byPosition)

	segments, err := c.client.Segments(ctx, c.recording)
	if err != nil {
		return err
	}
	for _, later := range segments {
		// Its first message needs no index, so learning that one's time leaves none behind.
		if int64(later.First) > position {
			stamped, err = c.read(ctx, c.client, "", int64(later.First), 1)
			break
		}
	}
	if err != nil {
		return err
	}
	byTime, err := c.countRequests(ctx, func() error {
		reader, err := c.client.Replay(ctx, c.recording, client.ReplayOptions{Since: stamped.Add(1), Length: new(uint64(1))})
		if err != nil {
			return err
		}
		defer reader.Close()
		_, err = reader.Next(ctx)
		return err
	})
	if err == nil {
		s.put("cold-seek-time", byTime)
	}
	return err
}

func (c *coldCluster) countRequests(ctx context.Context, do func() error) (float64, error) {
	before, err := c.requests(ctx)
	if err := cmp.Or(err, do()); err != nil {
		return 0, err
	}
	after, err := c.requests(ctx)
	return after - before, err
}

func (c *coldCluster) requests(ctx context.Context) (total float64, err error) {
	for _, m := range c.live() {
		count, err := metric(ctx, m, "tapedeck_cold_requests_total")
		if err != nil {
			return 0, err
		}
		total += count
	}
	return total, nil
}

func metric(ctx context.Context, m *member, name string) (float64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+m.address+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if value, found := strings.CutPrefix(lines.Text(), name+" "); found {
			return strconv.ParseFloat(value, 64)
		}
	}
	return 0, fmt.Errorf("%s has no metric %s: %w", m.name, name, io.ErrUnexpectedEOF)
}

// weighReaders uses the newest member, whose peak owes nothing to recording.
func (c *coldCluster) weighReaders(ctx context.Context, s *sample) error {
	if !s.wants("cold-memory") {
		return nil
	}
	newest, share := c.live()[len(c.live())-1], c.sent/coldReaders
	var readers errgroup.Group
	for i := range int64(coldReaders) {
		readers.Go(func() error {
			_, err := c.read(ctx, c.client, newest.name, i*share, min(4*share, c.sent-i*share))
			return err
		})
	}
	err := readers.Wait()
	if err == nil {
		s.put("cold-memory", newest.mebibytes("VmHWM"))
	}
	return err
}

// timeRebuilds times a replacement, and a restore until the copy has replayed its first message.
func (c *coldCluster) timeRebuilds(ctx context.Context, s *sample, column string) error {
	dead, _, err := c.follower(ctx)
	if err != nil {
		return err
	}
	began := time.Now()
	if err := c.replace(ctx, dead, pollEvery); err != nil {
		return err
	}
	s.putAs(column, "cold-replace", millis(time.Since(began)))

	address, err := c.addresses(1)
	if err != nil {
		return err
	}
	name := fmt.Sprint("n", len(c.members)+1)
	began = time.Now()
	restore := command(ctx, c.binary, "restore", "--store", c.store(), "--from-cluster", c.id,
		"--data", filepath.Join(c.data, name), "--name", name)
	if said, err := restore.CombinedOutput(); err != nil {
		return fmt.Errorf("restoring: %w: %s", err, said)
	}
	if err := c.serve(address[0]); err != nil {
		return err
	}
	defer c.members[len(c.members)-1].kill()
	restored, err := client.New(address, client.Options{})
	if err != nil {
		return err
	}
	defer restored.Close()
	err = poll(ctx, pollEvery, func() error {
		_, err := c.read(ctx, restored, "", 0, 1)
		return err
	})
	if err == nil {
		s.putAs(column, "cold-restore", millis(time.Since(began)))
	}
	return err
}
