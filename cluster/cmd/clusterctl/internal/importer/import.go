// Package importer copies the recordings of an Aeron archive into a cluster.
package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// Options adjusts Import. Warn and Progress must be set.
type Options struct {
	aeron.Options
	// Progress begins a stage that will read so many bytes.
	Progress func(stage string, total int64) (advance func(done int64), finish func())
}

// Imported is an Aeron recording and the recording that holds its messages.
type Imported struct {
	AeronID  int64              `json:"aeron_id"`
	ID       client.RecordingID `json:"id"`
	Channel  string             `json:"channel"`
	Stream   client.StreamID    `json:"stream"`
	Messages client.Position    `json:"messages"`
	// Added is how many of them this run stored.
	Added client.Position `json:"added"`
}

// job is the import of one recording. Message n of the source is position n of the copy. Without frames it is
// also sequence number n of the producer that marks it.
type job struct {
	Imported
	source *aeron.Recording
	copied client.Recording // as an earlier run left it; no ID if there was none
	digest digest           // of the messages that were checked
	frames bool             // the copy keeps Aeron's frames
	// storedEnd is where the last message that the copy has ends, or else the source's start.
	storedEnd client.BytePosition
}

// digest sums up a run of messages, to tell whether two readings of the files gave the same.
type digest uint32

func (d *digest) add(message []byte) {
	// Mixing in the length tells apart the same bytes in other messages.
	seed := uint32(*d) + uint32(len(message)) + 1
	*d = digest(crc32.Update(seed, crc32.IEEETable, message))
}

// longest is the longest message that is still to be stored.
type longest struct {
	aeronID int64
	size    int
}

type importer struct {
	Options
	client  *client.Client
	added   map[int64]client.Position // by Aeron id
	longest longest
}

// Import copies every VALID recording of the Aeron archive in dir into a stopped recording of the
// cluster. It checks everything before it changes anything, and carries on where an earlier run ended.
func Import(ctx context.Context, c *client.Client, dir fs.FS, options Options) ([]Imported, error) {
	ctx = client.PrimaryOnly(ctx) // a standby may lack some of what an earlier import has stored
	im := &importer{Options: options, client: c, added: map[int64]client.Position{}}
	sources, err := aeron.Open(dir, options.Options)
	if err != nil {
		return nil, err
	}
	for {
		existing, err := c.List(ctx, client.Filter{})
		if err != nil {
			return nil, err
		}
		results, err := im.run(ctx, sources, existing)
		if !errors.Is(err, fault.Conflict) && !errors.Is(err, fault.Fenced) && !errors.Is(err, fault.Stopped) {
			return results, err
		}
		// Two runs that kept taking the work from each other would never finish.
		if moved, unknown := im.awaitOtherRun(ctx, sources, existing, errors.Is(err, fault.Fenced)); !moved {
			return nil, cmp.Or(unknown, err)
		}
	}
}

// awaitOtherRun returns once the copies stand still, and reports whether they had moved since before.
func (im *importer) awaitOtherRun(
	ctx context.Context, sources []*aeron.Recording, before []client.Recording, moved bool,
) (bool, error) {
	const stillness = time.Second
	for first := true; ; first = false {
		now, err := im.client.List(ctx, client.Filter{})
		if err != nil {
			return false, err
		}
		was, _ := match(sources, before)
		is, _ := match(sources, now)
		still := slices.EqualFunc(was, is, func(a, b *job) bool {
			return a.ID == b.ID && a.copied.End == b.copied.End && a.copied.State == b.copied.State
		})
		moved = moved || !still
		settled := still && !first // the first look has not waited, so it shows no stillness
		if !moved || settled {
			return moved, nil
		}
		if first {
			im.Warn("the copies are changing, as when another import of this archive is running; " +
				"waiting until that ends")
		}
		before = now
		if !wait.Sleep(ctx, stillness) {
			return false, context.Cause(ctx)
		}
	}
}

// run imports what the existing recordings lack. Whatever another run does meanwhile, the cluster
// stores each message once: only one recording can bear a source's mark, only the mark's newest holder
// can append, and only at the position that it expects.
func (im *importer) run(
	ctx context.Context, sources []*aeron.Recording, existing []client.Recording,
) ([]Imported, error) {
	im.longest = longest{}
	jobs, err := match(sources, existing)
	if err == nil {
		err = im.chooseKinds(ctx, jobs)
	}
	if err == nil {
		err = im.stage(ctx, "checking", jobs, im.check)
	}
	if err == nil {
		err = checkChannels(jobs, existing)
	}
	if err != nil {
		return nil, err
	}
	// An interrupted copy goes first, since others may need its channel.
	interrupted := slices.DeleteFunc(slices.Clone(jobs), func(j *job) bool { return j.finished() || !j.active() })
	rest := slices.DeleteFunc(slices.Clone(jobs), func(j *job) bool { return j.finished() || j.active() })
	if err := im.stage(ctx, "importing", append(interrupted, rest...), im.load); err != nil {
		return nil, err
	}
	results := []Imported{}
	for _, j := range jobs {
		j.Added = im.added[j.AeronID]
		results = append(results, j.Imported)
	}
	return results, nil
}

// producerOf is the producer name that marks a source's copy. It has the position from which the
// messages are numbered.
func producerOf(source *aeron.Recording) string {
	return fmt.Sprintf("%s@%d", source.Identity, source.Start)
}

// match pairs each source with the copy that an earlier run made of it.
func match(sources []*aeron.Recording, existing []client.Recording) (jobs []*job, err error) {
	copies := map[string]client.Recording{}
	for _, r := range existing {
		for _, name := range r.ProducerNames {
			identity, _, _ := strings.Cut(name, "@")
			copies[identity] = r
		}
	}
	for _, source := range sources {
		j := &job{source: source, copied: copies[source.Identity], storedEnd: client.BytePosition(source.Start)}
		j.Imported = Imported{
			AeronID: source.ID,
			ID:      j.copied.ID,
			Channel: source.Channel,
			Stream:  client.StreamID(source.Stream),
		}
		if j.ID != 0 && !slices.Contains(j.copied.ProducerNames, producerOf(source)) {
			return nil, j.diverged("the Aeron recording's start has moved since")
		}
		jobs = append(jobs, j)
	}
	return jobs, nil
}

func (j *job) diverged(why string) error {
	return fault.New(fault.Conflict,
		"Aeron recording %d was imported as recording %d, but %s; stop and purge recording %d to import it afresh",
		j.AeronID, j.ID, why, j.ID)
}

// writer is the producer name that the copy's messages have.
func (j *job) writer() string {
	if j.frames {
		return catalog.AeronProducer
	}
	return producerOf(j.source)
}

func (j *job) active() bool { return j.ID != 0 && j.copied.State != client.RecordingStopped }

// finished is also true of a whole copy that someone has since extended, which is then theirs.
func (j *job) finished() bool {
	otherProducer := slices.ContainsFunc(j.copied.ProducerNames, func(name string) bool {
		return name != producerOf(j.source) && name != j.writer()
	})
	taken := j.copied.End > j.Messages || otherProducer || j.takenByAeron()
	whole := j.ID != 0 && j.copied.End >= j.Messages
	return whole && (taken || !j.active() && !j.lacksPadding())
}

// checkChannels refuses to begin what someone else's active recording would end half way.
func checkChannels(jobs []*job, existing []client.Recording) error {
	type key struct {
		channel string
		stream  client.StreamID
	}
	active := map[key]client.RecordingID{}
	for _, r := range existing {
		if r.State != client.RecordingStopped {
			active[key{r.Channel, r.Stream}] = r.ID
		}
	}
	for _, j := range jobs {
		if j.active() && !j.finished() {
			delete(active, key{j.copied.Channel, j.copied.Stream})
		}
	}
	for _, j := range jobs {
		if id := active[key{j.Channel, j.Stream}]; id != 0 && !j.finished() {
			return fault.New(fault.Conflict,
				"recording %d is active on %q, stream %d, which Aeron recording %d needs; stop it first",
				id, j.Channel, j.Stream, j.AeronID)
		}
	}
	return nil
}

// reading goes through a job's messages with its source's Read or Verify, and passes them to deliver
// with their numbers.
type reading func(pass func(aeron.Visitor) error, deliver delivery) error

// delivery takes message n, and the Aeron position after it.
type delivery func(n client.Position, message []byte, end int64) error

// stage runs step on each job, under one progress bar.
func (im *importer) stage(
	ctx context.Context, name string, jobs []*job, step func(context.Context, *job, reading) error,
) error {
	var total, done int64
	for _, j := range jobs {
		total += j.source.Stop - j.source.Start
	}
	advance, finish := im.Progress(name, total)
	defer finish()
	for _, j := range jobs {
		err := step(ctx, j, func(pass func(aeron.Visitor) error, deliver delivery) error {
			const every = 256 << 10
			var next client.Position
			var shown int64
			return pass(func(message []byte, end int64) error {
				if end >= shown {
					shown = end + every
					advance(done + end - j.source.Start)
					if ctx.Err() != nil {
						return context.Cause(ctx)
					}
				}
				next++
				return deliver(next-1, message, end)
			})
		})
		if err != nil {
			return err
		}
		done += j.source.Stop - j.source.Start
	}
	return nil
}

// check reads the whole source, counts its messages, and compares them with those of an earlier copy.
func (im *importer) check(ctx context.Context, j *job, read reading) error {
	compared := &comparison{client: im.client, job: j}
	defer compared.close()
	// A difference waits for the verdict: if the source is damaged, the advice to purge its copy is wrong.
	var difference error
	err := read(j.source.Verify, func(n client.Position, message []byte, end int64) error {
		j.Messages = n + 1
		if n < j.copied.End {
			j.storedEnd = client.BytePosition(end)
		}
		j.digest.add(message)
		if n >= j.copied.End && len(message) > im.longest.size {
			im.longest = longest{aeronID: j.AeronID, size: len(message)}
		}
		if difference == nil {
			difference = compared.add(ctx, n, message)
		}
		return nil
	})
	if err != nil || difference != nil {
		return cmp.Or(err, difference)
	}
	return compared.finish(ctx)
}

func (im *importer) load(ctx context.Context, j *job, read reading) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("importing Aeron recording %d: %w; running the import again carries on from here",
				j.AeronID, err)
		}
	}()
	if j.frames {
		return im.loadFrames(ctx, j, read)
	}
	if j.ID == 0 {
		j.copied, err = im.client.Start(ctx, j.Channel, j.Stream, j.startOptions())
		j.ID = j.copied.ID
	} else if !j.active() {
		_, err = im.client.Extend(ctx, j.ID)
	}
	if err == nil && j.copied.End < j.Messages {
		err = im.publish(ctx, j, read)
	}
	if err == nil {
		_, err = im.client.Stop(ctx, j.ID)
	}
	return err
}

func (im *importer) publish(ctx context.Context, j *job, read reading) error {
	stored := j.copied.End
	options := client.PublisherOptions{
		Name:   producerOf(j.source),
		Expect: &stored,
		OnAck: func(_ client.Position, count int) {
			im.added[j.AeronID] += client.Position(count)
		},
	}
	publisher, err := im.client.Publisher(ctx, j.ID, options)
	if err == nil && client.Position(publisher.Next()) != stored {
		// What a killed run had sent was still being committed. Now that run is fenced.
		stored = client.Position(publisher.Next())
		_ = publisher.Close(ctx) // it has sent nothing
		publisher, err = im.client.Publisher(ctx, j.ID, options)
	}
	if err != nil {
		return err
	}
	if err := im.checkLongest(publisher.MaxMessageSize()); err != nil {
		_ = publisher.Close(ctx) // it has sent nothing
		return err
	}
	var reread digest
	err = read(j.source.Read, func(n client.Position, message []byte, _ int64) (err error) {
		reread.add(message)
		if n >= stored {
			_, err = publisher.PublishAsync(ctx, message)
		}
		return err
	})
	if closed := publisher.Close(ctx); err == nil {
		err = closed
	}
	if err == nil && reread != j.digest {
		return errFilesChanged
	}
	return err
}

func (j *job) startOptions() client.StartOptions {
	return client.StartOptions{Exclusive: true, Unique: true, Producer: producerOf(j.source)}
}

// checkLongest is given the cluster's limit. Only a publisher learns that, so the first one checks it for the
// whole archive.
func (im *importer) checkLongest(limit int) error {
	if im.longest.size > limit {
		return fault.New(fault.TooLarge,
			"Aeron recording %d has a message of %d bytes, over the cluster's limit of %d; raise max_message_size",
			im.longest.aeronID, im.longest.size, limit)
	}
	return nil
}
