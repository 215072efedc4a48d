from sorl_data.cli.app import WorkspaceOption, app


@app.command()
def init(workspace: WorkspaceOption = None) -> None:
    """Create the workspace with a commented sorl.toml. One that is there already is kept."""
    from sorl_data.workspace import Workspace

    opened = Workspace.open(workspace)
    path = opened.place_of(opened.settings_file)
    print(f"Wrote {path}" if opened.write_settings_template() else f"Kept the existing {path}")
