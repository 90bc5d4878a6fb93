package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// tapedeckSettings is all that differs from three members and a client at their defaults.
type tapedeckSettings struct {
	members int
	level   client.SyncLevel
	// secure, if set, makes credentials for a host, and returns the serve flags and client options that use them.
	secure func(ctx context.Context, g *group, host string) ([]string, client.Options, error)
}

// tapedeck is a cluster of clusterctl processes, driven through the public client.
type tapedeck struct {
	*group
	tally
	settings  tapedeckSettings
	flags     []string
	network   *namespace // nil on loopback
	client    *client.Client
	recording client.RecordingID
}

func tapedeckWith(name string, settings tapedeckSettings) side {
	return side{name, func(g *group) system { return &tapedeck{group: g, settings: settings} }}
}

func (t *tapedeck) start(ctx context.Context) error {
	addresses, err := t.addresses(cmp.Or(t.settings.members, 3))
	if err != nil {
		return err
	}
	var options client.Options
	if t.settings.secure != nil {
		host, _, _ := strings.Cut(addresses[0], ":")
		if t.flags, options, err = t.settings.secure(ctx, t.group, host); err != nil {
			return err
		}
	}
	if t.network != nil {
		options.Dialer = t.network
		for i, address := range addresses {
			addresses[i] = strings.Replace(address, "127.0.0.1", t.network.host, 1)
		}
	}
	var peers []string
	for i, address := range addresses {
		peers = append(peers, fmt.Sprintf("n%d=%s", i+1, address))
	}
	for _, address := range addresses {
		if err := t.serve(address, "--peers", strings.Join(peers, ",")); err != nil {
			return err
		}
	}
	if t.client, err = client.New(addresses, options); err != nil {
		return err
	}
	t.onClose(t.client.Close)
	_, err = t.await(ctx, healthy)
	return err
}

func (t *tapedeck) serve(address string, flags ...string) error {
	name := fmt.Sprint("n", len(t.members)+1)
	line := []string{t.binary, "serve", "--name", name, "--listen", address,
		"--data", filepath.Join(t.data, name), "--run-dir", filepath.Join(t.marks, name)}
	if t.network != nil {
		line = slices.Concat([]string{"ip", "netns", "exec", t.network.name}, line, []string{"--insecure"})
	}
	return t.launch(&member{name: name, address: address, command: slices.Concat(line, t.flags, flags)})
}

func (t *tapedeck) seeds() string {
	var addresses []string
	for _, p := range t.live() {
		addresses = append(addresses, p.address)
	}
	return strings.Join(addresses, ",")
}

func (t *tapedeck) clusterctl(ctx context.Context, args ...string) ([]byte, error) {
	var complaint bytes.Buffer
	cmd := command(ctx, slices.Concat([]string{t.binary, "--cluster", t.seeds()}, args)...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("clusterctl %s: %w: %s", args[0], err, &complaint)
	}
	return out, nil
}

func healthy(status client.Status) bool { return status.Health == client.Healthy }

func memberOf(status client.Status, name string) client.Member {
	if at := slices.IndexFunc(status.Members, func(m client.Member) bool { return m.Name == name }); at >= 0 {
		return status.Members[at]
	}
	return client.Member{}
}

func (t *tapedeck) await(ctx context.Context, condition func(client.Status) bool) (client.Status, error) {
	return t.awaitEvery(ctx, pollEvery, condition)
}

func (t *tapedeck) awaitEvery(ctx context.Context, every time.Duration, condition func(client.Status) bool) (status client.Status, err error) {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var cause error
	err = poll(ctx, every, func() (err error) {
		if t.explain(nil) != nil {
			giveUp()
		}
		if status, err = t.client.Status(ctx); err == nil && !condition(status) {
			cause = fmt.Errorf("the cluster is %s: %s", status.Health, strings.Join(status.Problems, "; "))
			return cause
		} else if err != nil {
			return cmp.Or(cause, err)
		}
		return nil
	})
	return status, err
}

func (t *tapedeck) reset(ctx context.Context, size int) error {
	if t.recording != 0 {
		if err := t.remove(ctx, t.recording); err != nil {
			return err
		}
	}
	recording, err := t.client.Start(ctx, "bench", 1, client.StartOptions{SyncLevel: t.settings.level})
	if err != nil {
		return err
	}
	t.recording, t.tally = recording.ID, tally{payload: newPayload(size)}
	_, err = t.await(ctx, healthy)
	return err
}

func (t *tapedeck) remove(ctx context.Context, id client.RecordingID) error {
	if _, err := t.client.Stop(ctx, id); err != nil {
		return err
	}
	return t.client.Purge(ctx, id)
}

func (t *tapedeck) expectEnd(ctx context.Context, id client.RecordingID, count int64) error {
	recording, err := t.client.Describe(ctx, id)
	if err == nil && int64(recording.End) != count {
		err = fmt.Errorf("%d messages were acknowledged, but the recording has %d", count, recording.End)
	}
	return err
}

// publisher returns one that is closed when ctx ends.
func (t *tapedeck) publisher(ctx context.Context, id client.RecordingID, options client.PublisherOptions) (*client.Publisher, error) {
	p, err := t.client.Publisher(ctx, id, options)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = p.Close(ctx) }) // whoever counts on an acknowledgement has waited for it
	}
	return p, err
}

func publish(ctx context.Context, p *client.Publisher, messages *tally, count int64) error {
	for range count {
		if _, err := p.PublishAsync(ctx, messages.next()); err != nil {
			return err
		}
	}
	return nil
}

func (t *tapedeck) record(ctx context.Context, count int64) (time.Duration, error) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	p, err := t.publisher(ctx, t.recording, client.PublisherOptions{})
	if err != nil {
		return 0, err
	}
	began := time.Now()
	if err := cmp.Or(publish(ctx, p, &t.tally, count), p.Flush(ctx)); err != nil {
		return 0, err
	}
	took := time.Since(began)
	return took, t.expectEnd(ctx, t.recording, t.sent)
}

func (t *tapedeck) replay(ctx context.Context) (time.Duration, error) { return t.replayFrom(ctx, "") }

// replayFrom checks the count, order and content of the recording, on one member if it is named.
func (t *tapedeck) replayFrom(ctx context.Context, member string) (time.Duration, error) {
	began := time.Now()
	reader, err := t.client.Replay(ctx, t.recording, client.ReplayOptions{Member: member})
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	if err := expect(ctx, reader, t.payload, 0, t.sent); err != nil {
		return 0, err
	}
	took := time.Since(began)
	if _, err := reader.Next(ctx); !errors.Is(err, io.EOF) {
		return 0, errors.Join(fmt.Errorf("the replay does not end after the %d messages that were sent", t.sent), err)
	}
	return took, nil
}

// expect reads and checks the messages numbered from one number until another.
func expect(ctx context.Context, reader *client.Reader, sent payload, from, until int64) error {
	for n := from; n < until; n++ {
		message, err := reader.Next(ctx)
		if err != nil {
			return fmt.Errorf("replaying message %d: %w", n, err)
		}
		if err := sent.check(n, message.Data); err != nil {
			return err
		}
	}
	return nil
}

func (t *tapedeck) caller(ctx context.Context) (func() error, error) {
	p, err := t.publisher(ctx, t.recording, client.PublisherOptions{})
	return func() error {
		_, err := p.Publish(ctx, t.next())
		return err
	}, err
}

func (t *tapedeck) persistentCaller(ctx context.Context) (func() error, error) { return t.caller(ctx) }

func (t *tapedeck) sender(ctx context.Context, acked func(int64)) (func() error, error) {
	var n int64
	p, err := t.publisher(ctx, t.recording, client.PublisherOptions{OnAck: func(_ client.Position, count int) {
		for range count {
			acked(n)
			n++
		}
	}})
	return func() error { return publish(ctx, p, &t.tally, 1) }, err
}

func (t *tapedeck) leader(ctx context.Context) (*member, error) {
	status, err := t.await(ctx, func(s client.Status) bool { return s.Health != client.Unavailable })
	if err != nil {
		return nil, err
	}
	return t.named(status.Leader)
}

// follower waits until the cluster is healthy.
func (t *tapedeck) follower(ctx context.Context) (*member, client.Status, error) {
	status, err := t.await(ctx, healthy)
	if err != nil {
		return nil, status, err
	}
	leader, err := t.named(status.Leader)
	return t.anyBut(leader), status, err
}

func (t *tapedeck) wipe(p *member) error {
	p.kill()
	return errors.Join(os.RemoveAll(filepath.Join(t.data, p.name)), os.RemoveAll(filepath.Join(t.marks, p.name)))
}

func (t *tapedeck) refill(ctx context.Context) (time.Duration, error) {
	p, before, err := t.follower(ctx)
	if err != nil {
		return 0, err
	}
	if err := t.wipe(p); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := p.start(); err != nil {
		return 0, err
	}
	_, err = t.await(ctx, func(status client.Status) bool {
		return slices.ContainsFunc(status.Members, func(m client.Member) bool {
			return m.Name == p.name && m.ID != memberOf(before, p.name).ID && m.State == client.MemberLive && m.Lag != nil && *m.Lag == 0
		})
	})
	took := time.Since(began)
	if err == nil {
		_, err = t.await(ctx, healthy)
	}
	if err == nil {
		_, err = t.replayFrom(ctx, p.name)
	}
	return took, err
}
