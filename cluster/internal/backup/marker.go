package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/manifest"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// A cluster knows its store by a marker that it has left there. Nothing is uploaded to a store without that marker,
// so a wrong URL, an emptied bucket or a folder that only one member has can never hold the only copy of anything.

const (
	// lookLimit bounds a request for a byte.
	lookLimit = 20 * time.Second
	// watchEvery is the longest time between a member's looks at its store. A few may fail in a row.
	watchEvery        = 15 * time.Second
	toleratedFailures = 2
)

// isUntouched reports whether the cluster has put nothing into its store yet, so that any store will still do.
func isUntouched(c *catalog.Catalog) bool {
	return c.Objects.Len() == 0 && c.ColdStore.Backup.Manifest == ""
}

// adopt returns once the cluster has a store, and this member's is that one. The catalog comes first, so that
// retention waits even if the store does not answer yet.
func (l *leader) adopt(ctx context.Context) error {
	if !l.keeper.Store.Applied().ColdStore.InUse() {
		marker := fmt.Sprintf("%s/markers/%016x", l.keeper.Self.Cluster(), l.keeper.IDs.Nonce())
		adopted := catalog.ColdStore{Marker: marker, URL: l.keeper.URL}
		if err := l.commit(catalog.ColdChange{Adopt: &adopted}); err != nil {
			return err
		}
	}
	c := l.keeper.Store.Applied()
	err := l.keeper.find(ctx, c.ColdStore.Marker, 0)
	if errors.Is(err, bucket.ErrMissing) && isUntouched(c) && c.ColdStore.InUse() {
		const content = "A Tapedeck cluster knows its cold store by this object. Do not delete it.\n"
		err = l.keeper.Bucket.Put(ctx, c.ColdStore.Marker, strings.NewReader(content))
	}
	if err == nil && !l.borrowed {
		err = l.borrow(ctx, c)
		l.borrowed = err == nil
	}
	return l.keeper.aboutStore(err)
}

// borrow keeps other clusters from deleting the objects of theirs that a catalog names. A restore has seen to that,
// but a cluster that was forced anew from a data directory has not.
func (l *leader) borrow(ctx context.Context, c *catalog.Catalog) error {
	var owners []catalog.ClusterID
	for row := range c.Objects.All() {
		if owner := row.Object.Cluster; owner != l.keeper.Self.Cluster() && !slices.Contains(owners, owner) {
			owners = append(owners, owner)
		}
	}
	if len(owners) == 0 {
		return nil
	}
	marked, err := manifest.Lenders(ctx, l.keeper.Bucket, l.keeper.Self.Cluster())
	for _, owner := range owners {
		if err == nil && !slices.Contains(marked, owner) {
			_, err = manifest.Borrow(ctx, l.keeper.Bucket, l.keeper.Self.Cluster(), owner)
		}
	}
	return err
}

// find reads one byte of an object.
func (k *Keeper) find(ctx context.Context, key string, offset int64) error {
	ctx, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	body := bucket.Download(ctx, k.Bucket, key, offset, 1)
	defer body.Close()
	_, err := io.ReadFull(body, make([]byte, 1))
	return err
}

// aboutStore explains an error of find. It is nil for nil.
func (k *Keeper) aboutStore(err error) error {
	if err == nil {
		return nil
	}
	return fault.New(fault.Unavailable, "%s %s", k.Self.Name, k.describeTrouble(err))
}

// describeTrouble returns words that go after the member's name in a sentence.
func (k *Keeper) describeTrouble(err error) string {
	if errors.Is(err, bucket.ErrMissing) {
		return fmt.Sprintf(
			"does not find the cluster's objects at %s, which is another place or has been emptied (%v); "+
				"give every member the store that they are in, %s", k.URL, err, rules.OrForgetStore)
	}
	return fmt.Sprintf("cannot use the cold store %s: %v", k.URL, err)
}

func (k *Keeper) errNoStore() error {
	return fault.New(fault.Conflict, "%s has no cold store; start every member with --cold-store URL", k.Self.Name)
}

// AnswerSeeStore refuses unless this member's store has some objects.
func (k *Keeper) AnswerSeeStore(ctx context.Context, request api.SeeStore) (api.None, error) {
	if k.Bucket == nil {
		return api.None{}, k.errNoStore()
	}
	for _, key := range request.Keys {
		if err := k.find(ctx, key, 0); err != nil {
			return api.None{}, fault.New(fault.Conflict, "%v", k.aboutStore(err))
		}
	}
	return api.None{}, nil
}

// CheckShared returns nil if members may rely on the store alone for some objects: a majority of the voters finds
// them and the marker there just now, and none that answers fails to.
func (k *Keeper) CheckShared(ctx context.Context, e *epoch.Epoch, keys ...string) error {
	request := api.SeeStore{Keys: append([]string{k.Store.Applied().ColdStore.Marker}, keys...)}
	seeing := 0
	for reply := range k.Calls.SeeStore.Poll(ctx, e.Voters, lookLimit, request) {
		switch {
		case errors.Is(reply.Err, fault.Conflict):
			return reply.Err
		case reply.Err == nil:
			seeing++
		}
	}
	if !rules.IsMajority(seeing, len(e.Voters)) {
		return fault.New(fault.Unavailable, "only %d of %d voters find the cold store", seeing, len(e.Voters))
	}
	return nil
}

// Watch looks at this member's store now and then, so that a wrong one shows in status before anyone needs it.
func (k *Keeper) Watch() {
	ctx, failures := k.Self.Life.Context(), 0
	for k.Bucket != nil && wait.Tick(ctx, min(k.Every, watchEvery)) {
		var err error
		if c := k.Store.Applied(); !isUntouched(c) {
			err = k.find(ctx, c.ColdStore.Marker, 0)
		}
		failures++
		switch {
		case err == nil:
			failures = 0
			k.trouble.Store(nil)
		case failures > toleratedFailures, errors.Is(err, bucket.ErrMissing):
			k.trouble.Store(new(k.describeTrouble(err)))
		}
	}
}
