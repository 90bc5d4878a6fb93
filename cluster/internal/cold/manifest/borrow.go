package manifest

import (
	"context"
	"errors"
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
)

// A restored cluster reads the objects of the one that it came from. Its marker tells that one's collector to spare
// whatever the restored cluster's manifests name.

func borrowingsOf(borrower catalog.ClusterID) string { return string(borrower) + "/borrows/" }

// Borrow writes the marker by which a restored cluster borrows an owner's objects, and returns its key.
func Borrow(ctx context.Context, b bucket.Bucket, borrower, owner catalog.ClusterID) (key string, err error) {
	key = borrowingsOf(borrower) + string(owner)
	return key, b.Put(ctx, key, strings.NewReader("This cluster was restored, and reads objects of "+string(owner)+".\n"))
}

// Lenders returns the clusters whose objects a restored one has borrowed.
func Lenders(ctx context.Context, b bucket.Bucket, borrower catalog.ClusterID) (owners []catalog.ClusterID, err error) {
	for entry, err := range b.List(ctx, borrowingsOf(borrower)) {
		if err != nil {
			return nil, err
		}
		if owner := strings.TrimPrefix(entry.Key, borrowingsOf(borrower)); clusterID.MatchString(owner) {
			owners = append(owners, catalog.ClusterID(owner))
		}
	}
	return owners, nil
}

// Borrowers returns the restored clusters that may need an owner's objects. A collector must ask after it has deleted
// manifests and before it deletes objects: a restore marks itself first, and then checks that its manifest is there.
func Borrowers(ctx context.Context, b bucket.Bucket, owner catalog.ClusterID) ([]catalog.ClusterID, error) {
	clusters, err := Clusters(ctx, b)
	if err != nil {
		return nil, err
	}
	var borrowers []catalog.ClusterID
	for _, cluster := range clusters {
		marked, err := Exists(ctx, b, borrowingsOf(cluster)+string(owner))
		if err != nil {
			return nil, err
		}
		if marked {
			borrowers = append(borrowers, cluster)
		}
	}
	return borrowers, nil
}

// Exists reports whether the store has an object.
func Exists(ctx context.Context, b bucket.Bucket, key string) (bool, error) {
	body, err := b.Get(ctx, key, 0, 1)
	switch {
	case errors.Is(err, bucket.ErrMissing):
		return false, nil
	case err != nil:
		return false, err
	}
	return true, body.Close()
}
