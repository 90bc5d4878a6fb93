package model

import (
	"time"
)

// Backup is a point that a cluster can be restored to.
type Backup struct {
	// Store is the URL of the cold store.
	Store string `json:"store"`
	// Manifest is the point's key in the store. It is empty until the cluster's first backup.
	Manifest string `json:"manifest,omitempty"`
	// Covers is a time before which all that was committed is in the backup.
	Covers time.Time `json:"covers,omitzero"`
}

// BackupStatus says how far a cluster's backup is behind.
type BackupStatus struct {
	Backup
	// AgeSeconds is the time since Covers, or else since the cluster began to use the store. It stays low in a quiet
	// cluster, whose last backup still has everything.
	AgeSeconds float64 `json:"age_s"`
	// Failure says why the last try at a backup has failed, if it has.
	Failure string `json:"failure,omitempty"`
	// LockedObjects counts those that are due for deletion, and that a lock in the store protects.
	LockedObjects int `json:"locked_objects,omitempty"`
}

// BackupProgress is how far a backup has come, in messages.
type BackupProgress struct {
	Uploaded uint64 `json:"uploaded"`
	Total    uint64 `json:"total"`
}
