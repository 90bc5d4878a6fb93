package catalog

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// A recording's history begins at Start, and the members' files at LocalStart. What lies between the two is its
// cold part, which only the cold store has. That part grows at its end and shrinks at its front. It is never cut,
// moved or brought back, so the objects that hold it stay as they are for as long as anyone can read them.

// LocalStart is where the members' files begin.
func (r *Recording) LocalStart() batch.Position { return max(r.Start, r.LocalFrom) }

// HasColdPart reports whether some of the history is only in the cold store.
func (r *Recording) HasColdPart() bool { return r.LocalFrom > r.Start }

// IsCold reports whether the message at a position is in the cold part.
func (r *Recording) IsCold(position batch.Position) bool {
	return r.Start <= position && position < r.LocalFrom
}

// forgetPurgedColdPart follows a rise of the start. An attach may lower that again, over files.
func (r *Recording) forgetPurgedColdPart() {
	if !r.HasColdPart() {
		r.LocalFrom, r.ColdBytes, r.ColdNewest = 0, 0, 0
	}
}

// CheckAllLocal refuses work on a recording's files, such as "attach segments to", if it has a cold part.
func (r *Recording) CheckAllLocal(work string) error {
	if !r.HasColdPart() {
		return nil
	}
	return fault.New(fault.Conflict,
		"cannot %s recording %d: positions %d to %d are only in the cold store, and have no files; "+
			"leave them there, or delete them with \"segments purge\" first",
		work, r.ID, r.Start, r.LocalFrom).At(r.LocalFrom)
}

// ReasonCutIsCold marks the refusal of a truncation that depends on what retention has done, and not on the history.
const ReasonCutIsCold fault.Reason = "cut_is_cold"

// checkCutIsLocal refuses a cut in the cold part. No member could tell what each producer had stored by then.
func (r *Recording) checkCutIsLocal(at batch.Position) error {
	if !r.IsCold(at) {
		return nil
	}
	return fault.New(fault.Conflict,
		"recording %d is only in the cold store below position %d, and cannot be truncated there; "+
			"use %[2]d or more, or replicate it up to %[3]d into a new recording",
		r.ID, r.LocalFrom, at).At(r.LocalFrom).Because(ReasonCutIsCold)
}
