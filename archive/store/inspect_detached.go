package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// ScanDetached checks every batch of the detached segments that the directory has of a recording, and
// returns the first damage in each. One that is not there is no finding, since operators move them away.
func (i *Inspection) ScanDetached(ctx context.Context, recording *catalog.Recording) ([]Finding, error) {
	dir := filepath.Join(i.store.RecordingDir(recording.ID), detachedDir)
	files, err := listFiles(i.store.fs, dir, segmentSuffix)
	if err != nil {
		return nil, err
	}
	var findings []Finding
	for _, file := range files {
		if file.First >= recording.Start || recording.IsDeleted(file.First) {
			continue
		}
		path := segmentPath(dir, file.First, segmentSuffix)
		damage, damaged, err := i.firstDamage(ctx, recording, path, file)
		if err != nil {
			return nil, err
		}
		if damaged {
			findings = append(findings, damage)
		}
	}
	return findings, nil
}

func (i *Inspection) firstDamage(
	ctx context.Context, recording *catalog.Recording, path string, segment Segment,
) (damage Finding, damaged bool, err error) {
	file, err := i.store.fs.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return Finding{}, false, err
	}
	defer file.Close()
	scan := scanner{file: file, position: segment.First}
	for err == nil {
		if ctx.Err() != nil {
			return Finding{}, false, context.Cause(ctx)
		}
		_, _, err = scan.next(recording, segment.Size)
	}
	switch {
	case errors.Is(err, io.EOF) && segment.Size > 0:
		return Finding{}, false, nil
	case !unreadable(err) && !errors.Is(err, syscall.EIO):
		return Finding{}, false, fmt.Errorf("read %s: %w", path, err)
	}
	damage = Finding{Kind: FoundDamage, Position: scan.position, End: scan.position, File: path, Offset: scan.offset}
	return damage, true, nil
}
