"""File -> table -> profile -> encoding -> shards."""
