package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
)

const (
	streamName, subject = "S", "s"
	jetStreamGOGC       = 400 // for servers and client; it is faster than at Go's 100
)

// jetStream is a file-backed stream with three replicas, at the fastest settings found for it: fast
// ingest, clients on the member that serves them, and push consumers that acknowledge nothing.
type jetStream struct {
	*group
	tally
	syncAlways bool
	monitors   map[*member]string
	js         jetstream.JetStream // on the stream's leader
}

func jetStreamWith(syncAlways bool) side {
	return side{theirs, func(g *group) system {
		return &jetStream{group: g, syncAlways: syncAlways, monitors: map[*member]string{}}
	}}
}

func natsServer(args []string) error {
	if len(args) != 1 {
		return errors.New("nats-server takes a configuration file")
	}
	options, err := server.ProcessConfigFile(args[0])
	if err != nil {
		return err
	}
	s, err := server.NewServer(options)
	if err != nil {
		return err
	}
	s.Start()
	s.WaitForShutdown()
	return nil
}

func (j *jetStream) start(ctx context.Context) error {
	usual := debug.SetGCPercent(jetStreamGOGC)
	j.onClose(func() {
		debug.SetGCPercent(usual)
		debug.FreeOSMemory() // or the next side would pay for this one's garbage
	})
	addresses, err := j.addresses(9)
	if err != nil {
		return err
	}
	routes, clients, monitors, sync := addresses[:3], addresses[3:6], addresses[6:], ""
	if j.syncAlways {
		sync = ", sync_interval: always"
	}
	for i := range 3 {
		name := fmt.Sprint("n", i+1)
		store := filepath.Join(j.data, name)
		configuration := fmt.Appendf(nil, `server_name: %s
listen: %q
http: %q
jetstream { store_dir: %q%s }
cluster { name: bench, listen: %q, routes: ["nats://%s", "nats://%s"] }
`, name, clients[i], monitors[i], store, sync, routes[i], routes[(i+1)%3], routes[(i+2)%3])
		if err := os.WriteFile(store+".conf", configuration, 0o600); err != nil {
			return err
		}
		p := &member{name: name, address: clients[i], env: []string{fmt.Sprint("GOGC=", jetStreamGOGC)},
			command: []string{j.bench.self, "nats-server", store + ".conf"}}
		if err := j.launch(p); err != nil {
			return err
		}
		j.monitors[p] = monitors[i]
	}
	j.js, err = j.connect(ctx, j.members[0])
	return err
}

func (j *jetStream) connect(ctx context.Context, p *member) (jetstream.JetStream, error) {
	var conn *nats.Conn
	err := poll(ctx, pollEvery, func() (err error) {
		conn, err = nats.Connect("nats://"+p.address, nats.NoReconnect())
		return err
	})
	if err != nil {
		return nil, err
	}
	j.onClose(conn.Close)
	return jetstream.New(conn)
}

func (j *jetStream) reset(ctx context.Context, size int) error {
	if j.payload != nil {
		if err := j.js.DeleteStream(ctx, streamName); err != nil {
			return err
		}
	}
	j.tally = tally{payload: newPayload(size)}
	err := poll(ctx, pollEvery, func() error {
		ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
		defer cancel()
		stream, err := j.js.CreateStream(ctx, jetstream.StreamConfig{
			Name: streamName, Subjects: []string{subject}, Storage: jetstream.FileStorage, Replicas: 3, AllowBatchPublish: true,
		})
		if err != nil {
			return err
		}
		info, err := stream.Info(ctx)
		if err != nil {
			return err
		}
		if c := info.Cluster; c == nil || c.Leader == "" || len(c.Replicas) != 2 || !c.Replicas[0].Current || !c.Replicas[1].Current {
			return errors.New("the replicas are not current")
		}
		return nil
	})
	if err != nil {
		return err
	}
	leader, err := j.leader(ctx)
	if err == nil {
		j.js, err = j.connect(ctx, leader)
	}
	return err
}

func (j *jetStream) leader(ctx context.Context) (*member, error) {
	stream, err := j.js.Stream(ctx, streamName)
	if err != nil {
		return nil, err
	}
	return j.named(stream.CachedInfo().Cluster.Leader)
}

// record keeps about 4 MB in flight, with one acknowledgement for 500 messages, the server's cap.
func (j *jetStream) record(ctx context.Context, count int64) (time.Duration, error) {
	const flow = 500
	window := min(32000, 4096000/len(j.payload))
	publisher, err := jetstreamext.NewFastPublisher(j.js, jetstreamext.FastPublishFlowControl{
		Flow: flow, MaxOutstandingAcks: uint16(window / flow), AckTimeout: 20 * time.Second,
	})
	if err != nil {
		return 0, err
	}
	began := time.Now()
	for range count {
		if _, err := publisher.Add(subject, j.next()); err != nil || ctx.Err() != nil {
			return 0, errors.Join(err, ctx.Err())
		}
	}
	if _, err := publisher.Close(ctx); err != nil {
		return 0, err
	}
	took := time.Since(began)
	stream, err := j.js.Stream(ctx, streamName)
	if err == nil && stream.CachedInfo().State.LastSeq != uint64(j.sent) {
		err = fmt.Errorf("%d messages were acknowledged, but the stream has %d", j.sent, stream.CachedInfo().State.LastSeq)
	}
	return took, err
}

func (j *jetStream) replay(ctx context.Context) (time.Duration, error) {
	consumer, err := j.js.CreatePushConsumer(ctx, streamName, jetstream.ConsumerConfig{
		Name: "r", AckPolicy: jetstream.AckNonePolicy, Replicas: 1, MemoryStorage: true, InactiveThreshold: time.Minute,
		DeliverSubject: "d", FlowControl: true, IdleHeartbeat: time.Second,
	})
	if err != nil {
		return 0, err
	}
	source, err := j.named(consumer.CachedInfo().Cluster.Leader)
	if err != nil {
		return 0, err
	}
	js, err := j.connect(ctx, source)
	if err != nil {
		return 0, err
	}
	defer js.Conn().Close()
	n, until, sent, done, began := int64(0), j.sent, j.payload, make(chan error, 1), time.Now()
	_, err = js.Conn().Subscribe(consumer.CachedInfo().Config.DeliverSubject, func(m *nats.Msg) {
		if len(m.Data) == 0 {
			_ = m.Respond(nil) // flow control; a heartbeat takes no answer
		} else if n < until {
			err := sent.check(n, m.Data)
			if n++; err != nil || n == until {
				n = until
				done <- err
			}
		}
	})
	if err != nil {
		return 0, err
	}
	select {
	case err = <-done:
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	took := time.Since(began)
	return took, errors.Join(err, j.js.DeleteConsumer(ctx, streamName, "r"))
}

func (j *jetStream) caller(ctx context.Context) (func() error, error) {
	return func() error {
		_, err := j.js.Publish(ctx, subject, j.next())
		return err
	}, nil
}

// persistentCaller is on a follower, the best case: it never has to notice a dead connection.
func (j *jetStream) persistentCaller(ctx context.Context) (func() error, error) {
	leader, err := j.leader(ctx)
	if err != nil {
		return nil, err
	}
	js, err := j.connect(ctx, j.anyBut(leader))
	return func() error {
		var ack *jetstream.PubAck
		message := j.next()
		err := poll(ctx, 5*time.Millisecond, func() (err error) {
			ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
			defer cancel()
			ack, err = js.Publish(ctx, subject, message, jetstream.WithMsgID(strconv.FormatInt(j.sent, 10)), jetstream.WithRetryAttempts(0))
			return err
		})
		if err == nil && !ack.Duplicate && ack.Sequence != uint64(j.sent) {
			err = fmt.Errorf("message %d was stored as %d", j.sent, ack.Sequence)
		}
		return err
	}, err
}

func (j *jetStream) sender(_ context.Context, acked func(int64)) (func() error, error) {
	conn, inbox, first := j.js.Conn(), nats.NewInbox()+".", j.sent
	_, err := conn.Subscribe(inbox+"*", func(m *nats.Msg) {
		if n, err := strconv.ParseInt(m.Subject[len(inbox):], 10, 64); err == nil && len(m.Data) > 0 && !bytes.Contains(m.Data, []byte(`"error"`)) {
			acked(n)
		}
	})
	return func() error {
		reply := inbox + strconv.FormatInt(j.sent-first, 10)
		return conn.PublishRequest(subject, reply, j.next())
	}, err
}

func (j *jetStream) refill(ctx context.Context) (time.Duration, error) {
	leader, err := j.leader(ctx)
	if err != nil {
		return 0, err
	}
	info, err := j.info(ctx, leader)
	if err != nil {
		return 0, err
	}
	// Losing the member that leads the metadata would add an election to the time.
	p := j.members[slices.IndexFunc(j.members, func(p *member) bool {
		return p != leader && (info.Meta == nil || p.name != info.Meta.Leader)
	})]
	p.kill()
	if err := os.RemoveAll(filepath.Join(j.data, p.name)); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := p.start(); err != nil {
		return 0, err
	}
	err = poll(ctx, pollEvery, func() error {
		info, err := j.info(ctx, p)
		if err == nil && info.Messages < uint64(j.sent) {
			err = fmt.Errorf("%s holds %d of %d messages", p.name, info.Messages, j.sent)
		}
		return err
	})
	return time.Since(began), err
}

func (j *jetStream) info(ctx context.Context, p *member) (info server.JSInfo, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+j.monitors[p]+"/jsz", nil)
	if err != nil {
		return info, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return info, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&info)
	return info, err
}
