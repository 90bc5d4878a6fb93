package cluster

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/transport/loopback"
)

// beside runs a cluster of one on the same store, from a data directory that fill makes.
func (b *backupRig) beside(fill func(Config)) *backupRig {
	other := &backupRig{rig: &rig{T: b.T, ctx: b.ctx}, store: b.store, sent: b.sent}
	config, dir := b.nodes[0].config, b.TempDir()
	config.Listen, config.Peers = loopback.ReserveFor(other).String(), nil
	config.DataDir, config.RunDir = filepath.Join(dir, "data"), filepath.Join(dir, "run")
	eagerly(&config)
	fill(config)
	n := &node{config: config}
	other.nodes = []*node{n}
	other.start(n)
	b.Cleanup(n.kill)
	other.client = must(client.New([]string{config.Listen}, client.Options{}))
	b.Cleanup(other.client.Close)
	b.await("a start", func() bool { return n.member.started.Load() != nil })
	return other
}

func TestACopyStaysWholeWhileTheOriginalPurges(t *testing.T) {
	t.Parallel()
	for how, fill := range map[string]func(original, config Config) error{
		"restored": func(_, config Config) error { return errOf(Restore(t.Context(), config, RestoreOptions{})) },
		"forced anew": func(original, config Config) error {
			if err := os.CopyFS(config.DataDir, os.DirFS(original.DataDir)); err != nil {
				return err
			}
			return errOf(ForceNewCluster(t.Context(), config, ForceOptions{}))
		},
	} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			original := newBackupRig(t, 1)
			orders := original.begin("orders")
			original.send(orders, 200)
			must(original.client.Stop(original.ctx, orders))
			original.backUp()
			borrowed, source := original.named(), original.nodes[0]
			source.kill()
			copied := original.beside(func(config Config) { original.ok(fill(source.config, config)) })
			copied.backUp()

			// The collector deletes in order of key, so it has passed the borrowed objects when the later one goes.
			original.restart(source, eagerly)
			later := original.begin("later")
			original.send(later, 1)
			must(original.client.Stop(original.ctx, later))
			original.backUp()
			original.ok(original.client.Purge(original.ctx, orders))
			original.ok(original.client.Purge(original.ctx, later))
			original.await("the collection of what is not borrowed", func() bool {
				return len(original.keys("objects")) <= len(borrowed) && len(original.keys("manifests")) == 1
			})
			if kept := original.keys("objects"); !slices.Equal(kept, borrowed) || !slices.Equal(copied.named(), borrowed) {
				t.Fatalf("the copy has borrowed %v, and the store has %v", borrowed, kept)
			}
			copied.awaitStored(orders, original.sent[orders])

			copied.ok(copied.client.Purge(copied.ctx, orders))
			original.await("the collection of the rest", func() bool { return len(original.keys("objects")) == 0 })
		})
	}
}
