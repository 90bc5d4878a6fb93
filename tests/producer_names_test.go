package tests

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestAReleasedNameIsRefusedAtEveryDoor(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	operator, ctx, member := c.Client(), t.Context(), c.Members[0]
	const input, words = "buy\nsell\n", `has released the producer name "job"`
	c.MustRun(input, "record", "orders", "--producer", "job")
	connected := succeeds(operator.Publisher(ctx, 1, client.PublisherOptions{Name: "job"}))(t)
	defer connected.Close(ctx)
	if got := c.MustRun("", "producers", "names", "orders"); got != "PRODUCER\njob\n" {
		t.Errorf("the names are %q", got)
	}
	refusesToRun := func(words string, args ...string) {
		t.Helper()
		if got := c.Run(input, args...); got.Code == 0 || !strings.Contains(got.Stderr, words) {
			t.Errorf("%v gave %+v", args, got)
		}
	}
	refusesToRun("add --yes", "producers", "release", "orders", "job")
	refusesToRun("has no producer name", "producers", "release", "orders", "jbo", "--yes")
	c.MustRun("", "producers", "release", "orders", "job", "--yes")

	isRefused(connected.Publish(ctx, []byte("late")))(t, client.ErrFenced, words)
	isRefused(operator.Publisher(ctx, 1, client.PublisherOptions{Name: "job"}))(t, client.ErrFenced, words)
	const retry = "/v1/recordings/orders/messages?producer=job&first=0"
	webAsk(t, http.MethodPost, member, retry, input).refuses(t, http.StatusConflict, "has released the producer name")
	refusesToRun(words, "record", "orders", "--producer", "job")
	refusesToRun(words, "record", "orders", "--producer", "job", "--resume")

	// A retry must not get into the channel's next recording either.
	c.MustRun("", "stop", "orders")
	refusesToRun(words, "record", "orders", "--producer", "job", "--resume")
	next := c.Record("orders", client.StartOptions{})
	webAsk(t, http.MethodPost, member, retry, input).refuses(t, http.StatusConflict, "send it to recording 2 by id")
	if r := succeeds(operator.Describe(ctx, next))(t); r.End != 0 {
		t.Errorf("the next recording ends at %d", r.End)
	}
	refusesToRun(words, "record", "orders", "--producer", "job", "--resume")
	if got := c.MustRun("", "replay", "1"); got != input {
		t.Errorf("the recording holds %q", got)
	}
	c.MustRun("new\n", "record", "orders", "--producer", "job")
	c.MustRun("new\n", "record", "orders", "--producer", "job", "--resume")
	if got := c.MustRun("", "replay", "orders"); got != "new\n" {
		t.Errorf("the next recording holds %q", got)
	}
}

func TestACopyRefusesTheNamesThatItsSourceHasReleased(t *testing.T) {
	t.Parallel()
	c, backup := harness.New(t, harness.Options{Members: 1}), harness.New(t, harness.Options{Members: 1})
	copyOrders := func() {
		backup.MustRun("", "replicate", "orders", "--source", strings.Join(c.Addresses(), ","))
	}
	c.MustRun("buy\n", "record", "orders", "--producer", "half-copied")
	c.MustRun("wait\n", "record", "orders", "--producer", "lasting")
	copyOrders()
	c.MustRun("buy\nsell\n", "record", "orders", "--producer", "half-copied", "--resume")
	c.MustRun("buy\nsell\n", "record", "orders", "--producer", "never-met")
	released := []string{"half-copied", "never-met"}
	for _, name := range released {
		c.MustRun("", "producers", "release", "orders", name, "--yes")
	}
	copyOrders()

	backup.MustRun("", "extend", "orders")
	for _, name := range released {
		retry := "/v1/recordings/1/messages?first=0&producer=" + name
		answer := webAsk(t, http.MethodPost, backup.Members[0], retry, "buy\nsell\n")
		answer.refuses(t, http.StatusConflict, "has released")
	}
	backup.MustRun("wait\n", "record", "orders", "--producer", "lasting", "--resume")
	if got, want := backup.MustRun("", "replay", "orders"), c.MustRun("", "replay", "orders"); got != want {
		t.Errorf("the copy holds %q, and the source %q", got, want)
	}
}

// A copy passes on the messages of released names without ever having had the names.
func TestARunningCopyOfACopyLearnsOfAReleaseBeforeItStoresTheMessages(t *testing.T) {
	t.Parallel()
	single := harness.Options{Members: 1}
	c, near, far := harness.New(t, single), harness.New(t, single), harness.New(t, single)
	ctx := t.Context()
	c.MustRun("wait\n", "record", "orders")
	near.MustRun("", "replicate", "orders", "--source", c.Addresses()[0])
	far.MustRun("", "replicate", "orders", "--source", near.Addresses()[0], "--follow", "--through-stops")
	reader := succeeds(far.Client().Replay(ctx, 1, client.ReplayOptions{Follow: true}))(t)
	defer reader.Close()
	succeeds(reader.Next(ctx))(t)

	c.MustRun("buy\n", "record", "orders", "--producer", "job")
	c.MustRun("", "producers", "release", "orders", "job", "--yes")
	near.MustRun("", "replicate", "orders", "--source", c.Addresses()[0])
	succeeds(reader.Next(ctx))(t)
	if !succeeds(far.Client().ProducerReleased(ctx, 1, "job"))(t) {
		t.Error("the copy has the job's message, and would take it again")
	}
}

// jobs has producers that each store one message, their own name, and may try that any number of times.
type jobs struct {
	t     *testing.T
	c     *harness.Cluster
	id    client.RecordingID
	count int
	// seen has the names that readers have met, and read is how far they have got.
	seen map[string]bool
	read client.Position
}

func (j *jobs) name(number int) string { return fmt.Sprint("job-", number) }

// viaClient stores a job's message unless the cluster says that it has it.
func (j *jobs) viaClient(operator *client.Client, number int) error {
	ctx := j.t.Context()
	publisher, err := operator.Publisher(ctx, j.id, client.PublisherOptions{Name: j.name(number)})
	if err != nil {
		return err
	}
	if publisher.Next() == 0 {
		_, err = publisher.Publish(ctx, []byte(j.name(number)))
	}
	return errors.Join(err, publisher.Close(ctx))
}

// runNew runs new jobs, several at a time.
func (j *jobs) runNew(operator *client.Client, count int) {
	const atOnce = 32 // so that many claims share a sync
	var running sync.WaitGroup
	for lane := range atOnce {
		running.Go(func() {
			for number := j.count + lane; number < j.count+count; number += atOnce {
				if err := j.viaClient(operator, number); err != nil {
					j.t.Errorf("%s: %v", j.name(number), err)
				}
			}
		})
	}
	running.Wait()
	j.count += count
}

// readOn fails on a job's second message, or on a job without one.
func (j *jobs) readOn(operator *client.Client) {
	ctx := j.t.Context()
	reader := succeeds(operator.Replay(ctx, j.id, client.ReplayOptions{From: &client.Cursor{Position: j.read}}))(j.t)
	defer reader.Close()
	for message, err := range reader.Messages(ctx) {
		harness.Must(j.t, err)
		j.read = message.Position + 1
		if name := string(message.Data); j.seen[name] {
			j.t.Fatalf("%s is stored again at position %d", name, message.Position)
		} else if strings.HasPrefix(name, "job-") {
			j.seen[name] = true
		}
	}
	if len(j.seen) != j.count {
		j.t.Fatalf("%d jobs have stored %d messages", j.count, len(j.seen))
	}
}

func (j *jobs) purgeAll(operator *client.Client) {
	j.c.MustRun(strings.Repeat(strings.Repeat("x", 999)+"\n", 140), "record", "orders")
	j.readOn(operator)
	succeeds(operator.PurgeSegments(j.t.Context(), j.id, j.read))(j.t)
}

func TestNoResendIsStoredTwiceAsNamesComeAndGo(t *testing.T) {
	t.Parallel()
	const seed = 1
	random := rand.New(rand.NewPCG(seed, 0))
	c, backup := harness.New(t, harness.Options{}), harness.New(t, harness.Options{Members: 1})
	operator, ctx := c.Client(), t.Context()
	id := c.Record("orders", client.StartOptions{SegmentSize: smallSegment})
	j := &jobs{t: t, c: c, id: id, seen: map[string]bool{}}
	idle := succeeds(operator.Publisher(ctx, id, client.PublisherOptions{Name: "gateway"}))(t)
	defer idle.Close(ctx)
	succeeds(idle.Publish(ctx, []byte("the quietest of all")))(t)
	// The copy claims its names one after another, so it must not wait for the source to have them all.
	backup.MustRun("", "replicate", "orders", "--source", strings.Join(c.Addresses(), ","), "--follow")
	j.runNew(operator, catalog.MaxClaims-1)
	if err := j.viaClient(operator, j.count); !errors.Is(err, client.ErrLimit) {
		t.Fatalf("while every name has a message, one more gave %v", err)
	}
	follower := succeeds(operator.Replay(ctx, id, client.ReplayOptions{Follow: true}))(t)
	defer follower.Close()
	for range catalog.MaxClaims {
		succeeds(follower.Next(ctx))(t)
	}

	// One name takes another's place, and a reader learns it.
	succeeds(operator.ReleaseProducer(ctx, id, j.name(0)))(t)
	j.runNew(operator, 1)
	if message := succeeds(follower.Next(ctx))(t); message.Producer != string(message.Data) {
		t.Errorf("the message %s is from %s", message.Data, message.Producer)
	}
	backup.MustRun("", "replay", "orders", "--follow", "--length", fmt.Sprint(catalog.MaxClaims+1))
	copied := succeeds(backup.Client().Stop(ctx, 1))(t)
	releasedTheSame := copied.ReleasedNames == 1 && !slices.Contains(copied.ProducerNames, j.name(0))
	if copied.End != catalog.MaxClaims+1 || !releasedTheSame {
		t.Errorf("the copy ends at %d, and has released %d names", copied.End, copied.ReleasedNames)
	}
	j.purgeAll(operator)

	faults := []func(){
		func() { j.purgeAll(operator) },
		func() { succeeds(operator.ReleaseProducer(ctx, id, j.name(j.count-1)))(t) },
		func() {
			leader := c.Leader()
			leader.Kill()
			c.Leader(leader)
			leader.Start()
		},
		func() {
			harness.Kill(c.Members...)
			harness.Start(c.Members...)
		},
	}
	refused := 0
	for _, fault := range random.Perm(len(faults)) {
		faults[fault]()
		j.runNew(operator, 12)
		for range 20 {
			number := (j.count - 20 + random.IntN(60)) % j.count // the newest names, and the first to go
			path := fmt.Sprintf("/v1/recordings/%d/messages?first=0&producer=%s", id, j.name(number))
			answer := webAsk(t, http.MethodPost, c.Leader(), path, j.name(number))
			err := j.viaClient(operator, number)
			if errors.Is(err, client.ErrFenced) {
				answer.refuses(t, http.StatusConflict, "has released")
				refused++
			} else if err != nil || answer.status != http.StatusOK && answer.status != http.StatusGone {
				t.Fatalf("the retries of %s gave %v and %+v", j.name(number), err, answer)
			}
		}
		j.readOn(operator)
	}
	succeeds(idle.Publish(ctx, []byte("still here")))(t)
	r := succeeds(operator.Describe(ctx, id))(t)
	everClaimed := len(r.ProducerNames) + r.ReleasedNames
	if refused == 0 || everClaimed != j.count+1 || !slices.Contains(r.ProducerNames, "gateway") {
		t.Errorf("%d retries were refused, and %d jobs have left %d names", refused, j.count, everClaimed)
	}
}

func TestAClaimThatStoredNothingDoesNotHideAnEarlierTry(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	c.MustRun("buy\n", "record", "orders", "--producer", "job", "--stop")
	next := c.Record("orders", client.StartOptions{Producer: "job"})
	c.MustRun("buy\n", "record", "orders", "--producer", "job", "--resume")
	if r := succeeds(c.Client().Describe(t.Context(), next))(t); r.End != 0 {
		t.Errorf("the next recording ends at %d", r.End)
	}
}

func TestTheNamesAndSpansOfFormat1GoOnAtFormat2(t *testing.T) {
	t.Parallel()
	c, member := goldenWithSnapshot(t)
	member.Start()
	c.WaitStatus("format 2", func(s client.Status) bool { return s.Format == client.Format2 })
	operator, ctx := c.Client(), t.Context()
	var stored client.Sequence
	reader := succeeds(operator.Replay(ctx, 1, client.ReplayOptions{}))(t)
	defer reader.Close()
	for message, err := range reader.Messages(ctx) {
		harness.Must(t, err)
		if message.Producer == "gateway" {
			stored = message.Sequence + 1
		}
	}
	c.MustRun("", "hold", "release", "orders", "audit")
	start := succeeds(operator.PurgeSegments(ctx, 1, 1600))(t).Start
	if start <= 570 || c.MustRun("", "replay", "orders") != goldenLines("orders", int(start), 1600) {
		t.Errorf("from %d on, the recording differs from what was written", start)
	}
	succeeds(operator.Extend(ctx, 1))(t)
	gateway := succeeds(operator.Publisher(ctx, 1, client.PublisherOptions{Name: "gateway"}))(t)
	defer gateway.Close(ctx)
	if next := gateway.Next(); next != stored || next == 0 {
		t.Errorf("the gateway goes on from %d, and has stored %d", next, stored)
	}
	succeeds(operator.ReleaseProducer(ctx, 3, "feed"))(t)
	member.Stop()
	member.Start()
	isRefused(operator.Publisher(ctx, 3, client.PublisherOptions{Name: "feed"}))(t, client.ErrFenced, "has released")
}
