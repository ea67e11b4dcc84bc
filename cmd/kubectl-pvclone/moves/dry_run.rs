//! Shows what a move would do, as the operator would decide it now.

use kube::Client;
use pvclone_api::printable;
use pvclone_operator::{
    api::{
        clone::VolumeMode,
        volume_move::{MovedVolume, VolumeMove},
    },
    cluster::pvcs::{self, Pvc, Shape, quantity},
    error::Result,
    meta::Meta,
    moves::{plan, survey::Survey},
};

pub(super) async fn show(client: &Client, request: &VolumeMove) -> Result<()> {
    let survey = Survey::read(client, request).await?;
    let volumes = plan::new_volumes(request, &survey)?;
    let has_old_template = plan::has_old_template(request, &survey);
    if volumes.is_empty() && !has_old_template {
        println!("Every PVC has that storage already, so nothing would be moved.");
    }
    for (nth, volume) in (1..).zip(&volumes) {
        let Some(pvc) = survey.pvc(&volume.name) else { continue };
        println!("{nth}. {}", describe_change(request, pvc));
        steps(request, &survey, volume, pvc)
            .iter()
            .for_each(|step| println!("   {}", printable(step)));
    }
    if has_old_template {
        let name = &request.spec.subject.name;
        println!(
            "{}. statefulset/{name}: create it again with the new claim template, while its pods run on",
            volumes.len() + 1
        );
    }
    Ok(())
}

/// Whatever stands in the way of the move is for the operator to report.
pub(super) async fn warn_of_long_downtime(client: &Client, request: &VolumeMove) {
    let Ok(survey) = Survey::read(client, request).await else { return };
    for volume in plan::new_volumes(request, &survey).unwrap_or_default() {
        if !volume.is_copied_live {
            eprintln!(
                "Note: {} is ReadWriteOncePod, so its downtime will be the whole copy",
                volume.name
            );
        }
    }
}

fn describe_change(request: &VolumeMove, pvc: &Pvc) -> String {
    let wanted = &request.spec.to;
    let class = printable(
        &Shape::of(pvc).class.filter(|name| !name.is_empty()).unwrap_or("no class".to_owned()),
    );
    let size = quantity(pvcs::requested(pvc));
    format!(
        "pvc/{}: from {class}, {size} to {}, {}",
        pvc.name(),
        wanted.storage_class_name.as_ref().unwrap_or(&class),
        wanted.size.as_ref().map_or(&size, |size| &size.0)
    )
}

fn steps(request: &VolumeMove, survey: &Survey, volume: &MovedVolume, pvc: &Pvc) -> Vec<String> {
    let users = plan::users_of(survey, &volume.name, None);
    let mut steps = Vec::new();
    if volume.is_copied_live {
        steps.push("copy it while it is in use".to_owned());
    }
    if request.spec.prepare {
        steps.push("wait until this command is run without --prepare".to_owned());
    }
    steps.extend(users.iter().map(|user| match plan::may_evict(request, user) {
        true => format!("evict the pod {}", user.usage.pod),
        false => format!("wait for you to stop the pod {}", user.usage.pod),
    }));
    let last_copy = match Shape::of(pvc).mode {
        _ if !volume.is_copied_live => {
            "copy it whole: it is ReadWriteOncePod, so the downtime is the whole copy"
        }
        VolumeMode::Block => {
            "copy what has changed: it is a Block PVC, so the downtime is one reading of it"
        }
        VolumeMode::Filesystem => "copy what has changed",
    };
    steps.push(last_copy.to_owned());
    steps.push(format!(
        "bind the new volume under the same name, and retain the PV {}",
        volume.old_volume
    ));
    let objection = plan::check_switch(request, survey, pvc, &users).err();
    steps.extend(objection.map(|objection| format!("as things are, it would wait: {objection}")));
    steps
}
