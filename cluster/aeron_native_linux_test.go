package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
)

func (r *rig) conflict(what string, err error) {
	r.Helper()
	if !errors.Is(err, fault.Conflict) {
		r.Fatalf("%s gave %v, want a conflict", what, err)
	}
}

func TestNativeOperationsKeepAeronsPositionsOrAreRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
	s, c, ctx := r.service(), r.client, r.ctx
	a := r.join(r.subscribe(1, nil), 1, 4096).send(5 * segment)
	r.conflict("start", errOf(c.Start(ctx, "aeron:127.0.0.1:1", stream, client.StartOptions{})))
	for _, name := range []string{"mine", catalog.AeronProducer} {
		r.conflict("a named producer", errOf(c.Publisher(ctx, a.id, client.PublisherOptions{Name: name})))
	}
	r.conflict("a producer without a name", c.AppendAt(ctx, a.id, must(c.Describe(ctx, a.id)).End, []byte("x")))
	a.send(a.end + 1).pad() // the receiver was not fenced

	must(c.Rename(ctx, a.id, "orders"))
	files := must(c.Segments(ctx, a.id))
	detached := must(c.DetachSegments(ctx, a.id, files[2].First))
	equal(r, "that the start has risen", detached.Aeron.Start > segment, true)
	r.replays(s, a.id, a, detached.Aeron.Start, a.end)
	must(c.AttachSegments(ctx, a.id, nil))
	r.replays(s, a.id, a, 4096, a.end)

	must(c.SetRetention(ctx, a.id, client.Retention{MaxBytes: 3 * segment}))
	r.await("retention", func() bool { return must(c.Describe(ctx, a.id)).Start > 0 })
	start := must(c.SetRetention(ctx, a.id, client.Retention{})).Aeron.Start
	r.replays(s, a.id, a, start, a.end)

	stopped := must(c.Stop(ctx, a.id))
	equal(r, "the stop position", stopped.Aeron.End, a.end)
	equal(r, "the subscriptions", len(must(s.AeronSubscriptions(ctx, admin))), 0)
	next := must(c.Start(ctx, "next", 1, client.StartOptions{Start: stopped.End}))
	r.conflict("migrate", errOf(c.MigrateSegments(ctx, a.id, next.ID)))

	stop := must(c.Truncate(ctx, a.id, stopped.End-5)).Aeron.End
	a.join(r.subscribe(2, extending(a.id)), 2, stop).send(stop + 9000)
	r.replays(s, a.id, a, start, a.end)
}

func TestNativeProducersAndAeronPublishersTakeTurns(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, func(c *Config) { c.SegmentSize = 8 << 20 }) // which allows the largest batches
	c, ctx := r.client, r.ctx
	a := r.join(r.subscribe(1, nil), 1, 4096).send(9000).pad().stop()
	must(c.Extend(ctx, a.id))
	producer := must(c.Publisher(ctx, a.id, client.PublisherOptions{Name: "mine"}))
	for i := range 1500 {
		message := fmt.Appendf(nil, "%-*d", a.random.IntN(4000), i)
		must(producer.PublishAsync(ctx, message))
		run, _ := layout.AppendFrames(nil, geometry, a.end, message)
		var sent []dataFrame
		sent, a.end = dataFrames(run, a.end)
		a.frames = append(a.frames, sent...)
		if i == 700 {
			r.leader().kill()
		}
	}
	r.ok(producer.Close(ctx))
	tooLong := c.AppendAt(ctx, a.id, must(c.Describe(ctx, a.id)).End, make([]byte, geometry.TermLength/8+1))
	equal(r, "that a message over an eighth of a term is refused", errors.Is(tooLong, fault.TooLarge), true)
	must(c.Stop(ctx, a.id))

	a.join(r.subscribe(2, extending(a.id)), 2, a.end).send(a.end + 9000)
	r.conflict("the native producer", errOf(c.Publisher(ctx, a.id, client.PublisherOptions{Name: "mine"})))
	r.replays(r.service(), a.id, a, 4096, a.end)

	backup := newRig(t, 1)
	options := client.ReplicateOptions{Source: []string{r.leader().config.Listen}, Recording: a.id}
	copied := must(backup.client.Replicate(ctx, options))
	equal(r, "the copy's producers", fmt.Sprint(copied.ProducerNames), "[aeron mine]")
	backup.replays(backup.service(), copied.ID, a, 4096, a.end)
}

func TestRepairReplacementAndRecoveryKeepAeronsFrames(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3)
	ctx := r.ctx
	a := r.join(r.subscribe(1, nil), 1, 4096).send(3 * segment).pad().stop()
	r.subscribe(2, nil)

	// The second member gets a damaged file, and the third loses its disk.
	damaged, wiped := r.nodes[1], r.nodes[2]
	damaged.kill()
	files := must(filepath.Glob(filepath.Join(damaged.config.DataDir, "recordings", "1", "*.seg")))
	data := must(os.ReadFile(files[0]))
	data[len(data)-1] ^= 1 // in a trailer
	r.ok(os.WriteFile(files[0], data, 0o600))
	r.start(damaged)
	r.awaitHealthy()
	equal(r, "the problems left", len(must(r.client.Verify(ctx, a.id, nil)).Problems), 0)
	equal(r, "the repaired byte", must(os.ReadFile(files[0]))[len(data)-1], data[len(data)-1]^1)
	wiped.kill()
	r.ok(os.RemoveAll(wiped.config.DataDir))
	r.start(wiped)
	r.await("the wiped member", func() bool { return wiped.member.started.Load() != nil })
	r.awaitHealthy()
	must(r.client.Verify(ctx, a.id, nil))

	for _, n := range r.nodes {
		n.kill()
	}
	kept := must(ForceNewCluster(ctx, wiped.config, ForceOptions{}))
	equal(r, "the stop position", kept[0].Aeron.End, a.end)
	r.start(wiped)
	r.await("the survivor", func() bool { return wiped.member.started.Load() != nil })
	r.replays(r.service(), a.id, a, 4096, a.end)
	equal(r, "the subscriptions", len(must(r.service().AeronSubscriptions(ctx, admin))), 1)
}

func TestReplicationCarriesAeronsPositions(t *testing.T) {
	t.Parallel()
	from, to := newRig(t, 1), newRig(t, 1)
	ctx, s := from.ctx, to.service()
	source := []string{from.nodes[0].config.Listen}
	a := from.join(from.subscribe(1, nil), 1, 0).send(3 * segment).pad()
	must(from.service().PurgeAeronSegments(ctx, admin, a.id, 2*segment))

	id := must(to.client.Replicate(ctx, client.ReplicateOptions{Source: source, Recording: a.id})).ID
	to.replays(s, id, a, 2*segment, a.end)

	must(to.client.Replicate(ctx, client.ReplicateOptions{Source: source, Recording: a.id, Follow: true}))
	a.send(a.end + 9000).pad()
	to.await("the live padding", func() bool { return must(s.AeronPositions(ctx, admin, id)).End.Byte == a.end })
	from.ok(from.service().UpdateAeronChannel(ctx, admin, a.id, "aeron:ipc?alias=moved"))
	a.send(a.end + 9000).pad().stop()
	to.await("the copy's stop", func() bool { return !must(s.AeronPositions(ctx, admin, id)).Active })
	to.replays(s, id, a, 2*segment, a.end)
	theirs, ours := must(from.service().DescribeAeron(ctx, admin, a.id)), must(s.DescribeAeron(ctx, admin, id))
	equal(to, "that the descriptors agree", ours.Aeron.SameDescriptor(&theirs.Aeron), true)

	// After a disaster the publisher goes on in the copy.
	a.r = to
	a.join(to.subscribe(1, extending(id)), 2, a.end).send(a.end + 9000).stop()
	to.replays(s, id, a, 2*segment, a.end)

	native := must(from.client.Start(ctx, "native", 1, client.StartOptions{})).ID
	from.ok(from.client.AppendAt(ctx, native, 0, []byte("x")))
	to.conflict("plain messages into frames",
		errOf(to.client.Replicate(ctx, client.ReplicateOptions{Source: source, Recording: native, Into: id})))
	must(from.service().Expose(ctx, admin, native, api.Expose{}))
	copied := must(to.client.Replicate(ctx, client.ReplicateOptions{Source: source, Recording: native})).ID
	exposed := must(s.ListAeron(ctx, admin, service.AeronListing{From: copied, Limit: 1}))[0]
	equal(to, "the exposed copy's stop", exposed.Stop, 64)
}

func TestANativeClaimDoesNotFenceTheWriterOfACopy(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
	id := r.record(newPublication())
	r.conflict("the claim", errOf(r.client.Publisher(r.ctx, id, client.PublisherOptions{Name: catalog.AeronProducer})))
}

func TestAnImportCannotLowerAPublishersStopPosition(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
	a := r.join(r.subscribe(1, nil), 1, 0).send(9000).pad().stop()
	descriptor := *must(r.client.Describe(r.ctx, a.id)).Aeron
	r.conflict("an extension from the padding", errOf(r.client.ExtendAeron(r.ctx, a.id, a.end-32, descriptor)))
	r.replays(r.service(), a.id, a, 0, a.end)
}
