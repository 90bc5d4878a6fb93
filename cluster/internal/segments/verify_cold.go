package segments

import (
	"context"
	"errors"
	"fmt"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// coldVerifyObjects bounds the requests of one step, since objects may be small.
const coldVerifyObjects = 64

// verifyCold is one step of Verify in a recording's cold part, of which there is one copy to read.
func (f *Files) verifyCold(
	ctx context.Context, c *catalog.Catalog, r *catalog.Recording, stretch api.Stretch,
) (out api.Verified, err error) {
	if f.Cold == nil {
		return out, fault.New(fault.Conflict, "positions %d to %d of recording %d are in the cold store, "+
			"and %s has none; start it with --cold-store", r.Start, r.LocalFrom, r.ID, f.Self.Name)
	}
	ctx, cancel := context.WithTimeout(ctx, verifyLimit)
	defer cancel()
	checked := 0
	for row := range c.Objects.From(r.ID, max(stretch.From, r.Start)) {
		if row.First >= min(stretch.Until, r.LocalFrom) || out.Bytes >= verifyStep || checked == coldVerifyObjects {
			break
		}
		err := f.Cold.Check(ctx, row.Object)
		now := f.Store.Applied().Recordings.Get(r.ID)
		switch purged := now == nil || row.First < now.Start; {
		case err == nil:
			out.Bytes += row.Object.Bytes
		case purged:
		case errors.Is(err, fault.Damaged):
			problem := fmt.Sprintf("the cold store, at positions %d to %d: %v", row.First, row.End, err)
			out.Problems = append(out.Problems, problem)
		case checked > 0:
			return out, nil // the next step meets the failure again, with all of its time
		default:
			return out, fault.From(err, fault.Unavailable)
		}
		out.Next = min(row.End, stretch.Until)
		checked++
	}
	return out, nil
}

// startsCold reports whether the first message of a stretch that is left lies in the cold part.
func startsCold(r *catalog.Recording, stretch api.Stretch) bool {
	if r == nil {
		return false
	}
	from := max(stretch.From, r.Start)
	return r.IsCold(from) && from < stretch.Until
}
